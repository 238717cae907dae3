/* Hot keys: what each worker keeps, and what the workers have in common.
 *
 *   stage.c    counts every key, and picks out the reads of hot ones
 *   hot_key.c  one hot key on one worker: chooses its relief, and shares its reads
 *   offload.c  watches the key, while a cache, copies or replicas answer its reads
 *   batch.c    reads of an offload that wait together for proof that the key is unchanged
 */
#pragma once

#include "policy/heat/history.h"
#include "proxy/runtime/worker.h"

enum {
    KW_MOST_OFFLOADS = 64, /* on one worker; each takes links of its own */
    KW_MOST_SOURCES = 64,
    KW_BATCH_DELAYS = 64
};

/* One worker makes a key's copies, and all may read them. */
struct kw_copy_claim {
    uint64_t id;
    uint64_t generation; /* 0 while the claim is free */
    uint64_t current_us; /* they matched the key at some time after this; 0 until made */
    size_t largest;      /* of their elements, once made */
    uint32_t count;
    int slots[KW_MOST_SOURCES];
};

/* Locked at each tick and for reports, never for a request. */
struct kw_hot_shared {
    uv_mutex_t lock;
    _Atomic unsigned workers;
    struct kw_hot_table *table;
    struct kw_history history;
    uint64_t logged_ms;
    uint32_t logged;
    struct kw_copy_claim claims[KW_MOST_OFFLOADS];
    uint32_t node_count;
    char *node_names[KW_HEAT_NODES];
};

struct kw_hot {
    struct kw_worker *worker;
    struct kw_hot_shared *shared;
    struct kw_hot_key *hot_keys;
    uint32_t offloads;
    uint64_t generation; /* moves when a key becomes hot */
    uint64_t last_read;  /* the count of commands at the latest hot read */
    uint64_t last_id;    /* of the latest key that was counted */
    struct kw_task tick;
    struct kw_batch_delay delays[KW_BATCH_DELAYS]; /* of shared links, by pool and node */
    uint16_t node_ids[KW_HEAT_NODES];              /* 1 + the index in node_names, or 0 */
    struct kw_meter meter;
};

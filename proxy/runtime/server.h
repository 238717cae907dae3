/* The running proxy: its workers, listeners and signals. */
#pragma once

#include "proxy/runtime/worker.h"

#include <pthread.h>
#include <stdatomic.h>

/* The ids of a Cluster's nodes. The lock is taken for a new link or map, never for a command. */
struct kw_members {
    pthread_mutex_t lock;
    struct kw_buf ids;
};

struct kw_server {
    struct kw_worker **workers; /* `threads` that serve clients, then the control worker */
    unsigned threads;
    struct kw_worker *control;
    uint64_t started_ms;
    struct kw_listeners *listeners; /* on workers[0] */
    atomic_uint_fast64_t last_client_id, client_count, trouble_logged_ms;
    atomic_uint broadcasts;
    struct kw_members members; /* of the Cluster */
    atomic_bool leaving;       /* a shutdown has begun */
};

/* An offload answers a hot key's reads from somewhere else: a cache in the proxy, copies of the key
 * or replicas. Any change to the key ends it for good, and another may then be started.
 * policy/heat/fence.h explains how changes are noticed. */
#pragma once

#include "policy/heat/copy.h"
#include "policy/heat/fence.h"
#include "proxy/features/hotkeys/hot.h"
#include "proxy/features/hotkeys/read_table.h"
#include "proxy/pipeline/request.h"

enum {
    KW_MOST_GRANTS = 32
};

/* A login's right to run one command on the key, which each fence checks anew. */
struct kw_grant {
    uint64_t pool_id;
    const struct kw_command *command;
    struct kw_buf check;
    uint64_t confirmed_us; /* when the last fence that confirmed it was sent */
    uint64_t denied_until_ms;
};

/* A copy or a replica. The arrays are for RESP2 and RESP3. */
struct kw_hot_source {
    struct kw_node *node;
    struct kw_buf name;
    struct kw_link *links[2]; /* set while it is ready on that link */
    bool probing[2];
    uint64_t retry_ms;
    uint64_t work; /* what it has been sent, counted in reads */
};

struct kw_offload;

/* What differs between a cache, copies and replicas. Replicas have no `end`. */
struct kw_offload_kind {
    void (*tick)(struct kw_offload *offload); /* as soon as the key is watched, and at each tick */
    void (*end)(struct kw_offload *offload);
    enum kw_metric served;
};

extern const struct kw_offload_kind kw_cache_kind, kw_copies_kind, kw_replicas_kind;

struct kw_cache {
    struct kw_read_table tables[2];
    size_t bytes; /* as last added to the metric */
    bool full;
    uint64_t hits, misses, judged_ms;
};

struct kw_copies {
    uint64_t generation; /* 0 until it has claimed or adopted some */
    uint32_t count;      /* of the sources that are named; they serve once they are made */
    bool owned, stored;
    uint64_t made_us, renewed_ms;
    /* While they are being made: */
    struct kw_copy_walk walk;
    int64_t copied;
    uint32_t awaited;
};

struct kw_replicas {
    struct kw_offset offset;
    uint64_t listed_ms, served_ms;
};

struct kw_offload {
    struct kw_hot_key *hot_key; /* NULL once it has ended */
    struct kw_worker *worker;
    uint32_t refs;
    enum kw_relief relief;
    const struct kw_offload_kind *kind;
    uint64_t started_ms, ready_ms;

    struct kw_watch watch;
    int slot;
    struct kw_link *link;
    uint64_t watched_us; /* 0 until the watch is known to be in place */
    uint64_t fenced_us;  /* when the last fence that held was sent */
    uint64_t expires_us; /* no read skips its fence after this: the key may have expired */

    struct kw_read_batch *open[2]; /* not yet sent, for RESP2 and RESP3 */
    uint32_t batches_out;
    uint64_t sends, sent_us;
    struct kw_batch_delay delay;
    uint32_t gap_us;
    struct kw_task send;

    uint32_t grant_count, source_count;
    struct kw_grant grants[KW_MOST_GRANTS];
    struct kw_hot_source sources[KW_MOST_SOURCES];
    size_t reply_bytes;    /* the largest that a source gave lately */
    uint64_t primary_work; /* of the key's own node, in the units of a source's */
    union {
        struct kw_cache cache;
        struct kw_copies copies;
        struct kw_replicas replicas;
    };
};

/* Sets hot_key->offload, unless that fails. */
void kw_offload_start(struct kw_hot_key *hot_key, enum kw_relief relief);
void kw_offload_tick(struct kw_offload *offload);
bool kw_offload_serves(const struct kw_offload *offload);

/* Shares a read that must go to the key itself, or returns KW_NEXT. The offload may have ended. */
enum kw_verdict kw_offload_miss(struct kw_offload *offload, struct kw_request *request);

/* These end it, if it has not ended. Hold a reference to use it afterwards. */
void kw_offload_end(struct kw_offload *offload);
void kw_offload_invalidate(struct kw_offload *offload);

/* The same, and this relief is not tried again for a time. An error's code joins the reason. */
void kw_offload_give_up(struct kw_offload *offload, uint64_t pause_ms, const char *reason);
void kw_offload_fail(struct kw_offload *offload, uint64_t pause_ms, const char *reason,
                     struct kw_str reply);

void kw_offload_lose_link(struct kw_offload *offload, const struct kw_link *link);

static inline struct kw_offload *kw_offload_ref(struct kw_offload *offload)
{
    offload->refs++;
    return offload;
}

void kw_offload_unref(struct kw_offload *offload);

/* Called only while the offload lasts. */
typedef void kw_offload_reply_fn(struct kw_offload *offload, struct kw_str replies);

/* Asks the node of a copy or, for NULL, the key's own node on the link that watches it. */
void kw_offload_ask(struct kw_offload *offload, const struct kw_hot_source *copy,
                    const struct kw_buf *commands, uint32_t count, kw_offload_reply_fn *done);

/* Whether the key's node is still the one that is watched. */
bool kw_offload_is_on_primary(const struct kw_offload *offload);

/* Finds out which sources have become ready. The caller holds a reference. */
void kw_offload_probe_sources(struct kw_offload *offload);

/* Leaves a source out for a moment. */
void kw_source_suspend(struct kw_offload *offload, struct kw_hot_source *source);

/* Has the reply to this read cached, if there is room. */
void kw_cache_miss(struct kw_offload *offload, struct kw_request *request);

/* Fills the copies a small piece at a time, if the nodes have room. In the end they are the
 * offload's sources, or it has given up. */
void kw_copier_start(struct kw_offload *offload);

#define KW_NO_ROOM_FOR_COPIES "a node has no memory to spare for a copy"

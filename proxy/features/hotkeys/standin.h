/* What answers in a hot key's place while the key stays as it is. Any change ends a stand-in for
 * good, and the relief may then start another. policy/heat/fence.h explains the proof. */
#pragma once

#include "policy/heat/copy.h"
#include "policy/heat/fence.h"
#include "proxy/conn/clients/client.h"
#include "proxy/features/hotkeys/answers.h"
#include "proxy/features/hotkeys/hot.h"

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
    int slot; /* of a copy */
    struct kw_buf name;
    struct kw_link *links[2]; /* set while it is ready on that link */
    bool probing[2];
    uint64_t retry_ms;
    uint64_t work;
};

struct kw_standin;

/* What differs between a cache, copies and replicas. A cache has no probes, and replicas no end. */
struct kw_standin_kind {
    void (*tick)(struct kw_standin *standin); /* as soon as the key is watched, and at each tick */
    void (*end)(struct kw_standin *standin);
    uint32_t (*write_probe)(struct kw_standin *standin, struct kw_hot_source *source,
                            struct kw_buf *out);
    bool (*probe_passed)(const struct kw_standin *standin, struct kw_str replies);
    enum kw_metric served;
};

extern const struct kw_standin_kind kw_cache_kind, kw_copies_kind, kw_replicas_kind;

struct kw_cache {
    struct kw_answers answers[2];
    size_t bytes; /* as last added to the metric */
    bool full;
    uint64_t hits, misses, judged_ms;
};

struct kw_copies {
    uint64_t generation; /* 0 until it has claimed or adopted some */
    uint32_t count;      /* of the sources that are named; they serve once they are made */
    bool owned, unnamed, stored;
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

struct kw_standin {
    struct kw_relief *relief; /* NULL once it has ended */
    struct kw_worker *worker;
    uint32_t refs;
    enum kw_step step;
    const struct kw_standin_kind *kind;
    uint64_t started_ms, ready_ms;

    struct kw_watch watch;
    int slot;
    struct kw_link *link;
    uint64_t watched_us; /* 0 until the watch is known to be in place */
    uint64_t fenced_us;  /* when the last fence that held was sent */
    uint64_t expires_us; /* no later than the key */

    struct kw_round *open[2]; /* not yet sent, for RESP2 and RESP3 */
    uint32_t rounds_out;
    uint64_t sends, sent_us;
    struct kw_gather gather;
    uint32_t gap_us;
    struct kw_task send;

    uint32_t grant_count, source_count;
    struct kw_grant grants[KW_MOST_GRANTS];
    struct kw_hot_source sources[KW_MOST_SOURCES];
    size_t reply_bytes; /* the largest that a source gave lately */
    uint64_t home_work; /* of the key's own node, in the units of a source's */
    union {
        struct kw_cache cache;
        struct kw_copies copies;
        struct kw_replicas replicas;
    };
};

/* Sets relief->standin, unless that fails. */
void kw_standin_start(struct kw_relief *relief, enum kw_step step);
void kw_standin_tick(struct kw_standin *standin);
bool kw_standin_serves(const struct kw_standin *standin);

/* Sends a read to the key itself, and learns from the reply if it is a cache. It may have ended. */
void kw_standin_miss(struct kw_standin *standin, struct kw_client *client,
                     const struct kw_call *call, struct kw_waiter *to);

/* A write is on its way: no more reads without a fence. */
void kw_standin_distrust(struct kw_standin *standin);

/* These end it, if it has not ended. Hold a reference to use it afterwards. */
void kw_standin_end(struct kw_standin *standin);
void kw_standin_invalidate(struct kw_standin *standin);

/* Bars this step for a time. `reply`, if it is an error, is added to the reason. */
void kw_standin_give_up(struct kw_standin *standin, uint64_t pause_ms, const char *reason,
                        struct kw_str reply);

void kw_standin_lose_link(struct kw_standin *standin, const struct kw_link *link);

static inline struct kw_standin *kw_standin_ref(struct kw_standin *standin)
{
    standin->refs++;
    return standin;
}

void kw_standin_unref(struct kw_standin *standin);

/* Called only while the stand-in lasts. */
typedef void kw_standin_reply_fn(struct kw_standin *standin, struct kw_str replies, uint32_t tag);

/* Sends commands on a private link or, if that is NULL, as the proxy to the node of `slot`. */
void kw_standin_ask(struct kw_standin *standin, struct kw_link *link, int slot,
                    const struct kw_buf *commands, uint32_t count, kw_standin_reply_fn *done,
                    uint32_t tag);

/* Takes a fence's replies off the front. One that did not hold ends the stand-in. */
KW_MUST_CHECK bool kw_standin_fenced(struct kw_standin *standin, struct kw_str *replies,
                                     uint64_t sent_us);

/* Whether the key's node is still the one that is watched. */
bool kw_standin_is_home(const struct kw_standin *standin);

/* Finds out which sources have become ready. The caller holds a reference. */
void kw_standin_probe_sources(struct kw_standin *standin);

/* Leaves a source out for a moment. */
void kw_source_bench(struct kw_standin *standin, struct kw_hot_source *source);

/* The cache's part of kw_standin_miss. Returns the waiter to pass the read on with. */
struct kw_waiter *kw_cache_learn(struct kw_standin *standin, struct kw_client *client,
                                 const struct kw_call *call, struct kw_waiter *to);

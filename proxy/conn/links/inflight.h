/* Commands on their way to Redis, with whoever waits for their replies. An in-flight entry is
 * either on a link, with its bytes in the link's `out`, or in a backlog, with a copy of them. */
#pragma once

#include "proxy/conn/clients/client.h"

/* Beside the KW_SEND_ flags. */
enum kw_inflight_flag {
    KW_INFLIGHT_PINNED = 1 << 16,     /* to its link */
    KW_INFLIGHT_FIXED = 1 << 17,      /* to its node */
    KW_INFLIGHT_REDIRECTED = 1 << 18, /* a Cluster has sent it back */
    KW_INFLIGHT_ASKED = 1 << 19,      /* with ASK, which concerns its keys and not its whole slot */
    KW_INFLIGHT_OVERTAKEN = 1 << 20,  /* a later command has run since, so it may not */
    KW_INFLIGHT_UNCONNECTED = 1 << 21, /* its last link never connected, so its wait goes on */
    KW_INFLIGHT_REPLAYED = 1 << 22,    /* until its client reads; see link_pause.c */
};

/* What follows an in-flight entry that has been sent; see proof.h. */
enum __attribute__((packed)) kw_proof {
    KW_PROOF_NONE,
    KW_PROOF_BY_ECHO,
    KW_PROOF_BY_ERROR,
    KW_PROOF_BY_COUNT
};

struct kw_inflight {
    struct kw_inflight *next;
    struct kw_client *client; /* NULL for the proxy's own */

    /* NULL for a run: consecutive commands of one client, whose replies go straight to it. */
    struct kw_waiter *waiter;
    size_t bytes;
    uint32_t replies;  /* still to come */
    uint32_t commands; /* in `bytes` */
    uint32_t flags;
    int slot;
    enum kw_proof proof;
    uint8_t proof_bytes; /* in the link's `out`, after `bytes` */
    bool several;        /* it left with more than one command */
    bool counted;        /* in its client's order.in_flight, so it is on a link */
    uint64_t stamp;
    uint64_t began_ms;      /* of its wait for a link */
    uint64_t redirected_ms; /* when a Cluster first sent it back */

    /* A shared read has no client of its own: these get its reply, in order. */
    struct kw_inflight *followers, *last_follower;

    struct kw_node *node; /* where it must go, or NULL for its slot's owner */
    struct kw_pool *pool; /* referenced, while one of no client waits */
    char *copy;
    union {
        uint64_t due_us; /* in a backlog */
        size_t offset;   /* in its batch, during kw_order_move_unsent */
        uint64_t token;  /* of its proof */
    };
};

/* How much of its link's `out` it takes. */
static inline size_t kw_inflight_span(const struct kw_inflight *inflight)
{
    return inflight->bytes + inflight->proof_bytes;
}

/* Returns NULL if memory has run out. */
struct kw_inflight *kw_inflight_new(struct kw_worker *worker, struct kw_client *client,
                                    struct kw_waiter *waiter, size_t bytes, uint32_t replies);

/* Counts it in its client's order.in_flight as it is put on a link, and out as it leaves. */
void kw_inflight_count(struct kw_inflight *inflight);
void kw_inflight_uncount(struct kw_inflight *inflight);

/* Hands over the reply, or one error for all of its commands, and frees it.  Uncount it first. */
void kw_inflight_finish(struct kw_worker *worker, struct kw_inflight *inflight,
                        struct kw_str reply);

/* Its client, or the first of those that share it. */
static inline struct kw_client *kw_inflight_client(const struct kw_inflight *inflight)
{
    return inflight->followers ? inflight->followers->client : inflight->client;
}

/* Adds it to the link's unsent batch, or finishes it with an error. */
void kw_link_append(struct kw_link *link, struct kw_inflight *inflight, const char *bytes);

/* Lets the link's last run grow no further. */
static inline void kw_link_end_run(struct kw_link *link)
{
    if (link->run_client)
        link->run_client->run_link = NULL;
    link->run_client = NULL;
}

/* Has the link write at the end of the turn, if its batch may go then. */
void kw_link_schedule(struct kw_link *link);

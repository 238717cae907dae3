/* Keeps a client's commands in order. Whatever may be sent again, or later, raises a barrier, and
 * the client's next command waits while it conflicts with one. */
#pragma once

#include "proxy/conn/clients/client.h"

#define KW_EVERY_KEY UINT64_MAX

enum kw_access {
    KW_ACCESS_READS, /* so later reads may pass it */
    KW_ACCESS_WRITES
};

/* Embed it in what it protects, and fill in the first three. */
struct kw_barrier {
    uint64_t keys; /* kw_key_bit of each, or KW_EVERY_KEY */
    enum kw_access access;
    /* Lets a conflicting call pass because it will keep its place by itself, as by joining the same
     * batch. May be NULL. */
    bool (*admits)(struct kw_barrier *barrier, const struct kw_call *call);

    struct kw_client *client; /* NULL while it is down */
    struct kw_barrier *prev, *next;
};

/* The keys of one Cluster slot share a bit. */
uint64_t kw_key_bit(struct kw_str key);

/* The client must be owed a reply, or be held, for as long as the barrier is up. */
void kw_barrier_raise(struct kw_barrier *barrier, struct kw_client *client);
void kw_barrier_lower(struct kw_barrier *barrier);

bool kw_barriers_search(struct kw_client *client, const struct kw_call *call);

static inline bool kw_barriers_admit(struct kw_client *client, const struct kw_call *call)
{
    return KW_LIKELY(!client->barriers) || kw_barriers_search(client, call);
}

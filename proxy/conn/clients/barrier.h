/* A client's commands take effect in the order sent. Commands on one link do so by themselves, so
 * the danger is work that reaches Redis later: a retry, a step after a question, a redirect. Such
 * work raises a barrier, and the client's next command stays in its input until every barrier
 * admits it. kw_barriers_admit is the one place that decides this.
 *
 *   Raised by                        Stops
 *   a stage, with kw_barrier_raise   commands on its keys, but for reads behind reads
 *   kw_client_hold, kw_client_park   everything
 *   the backlog (links/order.h)      everything, until the commands in it have been put on links
 *
 * Lowering a barrier has the client's input looked at again at the end of the loop turn. */
#pragma once

#include "protocol/call.h"

#define KW_EVERY_KEY UINT64_MAX

struct kw_client;

enum kw_access {
    KW_ACCESS_READS, /* so later reads may pass it */
    KW_ACCESS_WRITES,
    KW_ACCESS_EXCLUSIVE /* it admits nothing, whatever `keys` and `admits` say */
};

/* Embed it in what it protects, and fill in the first three. */
struct kw_barrier {
    uint64_t keys; /* kw_key_bit of each, or KW_EVERY_KEY */
    enum kw_access access;
    /* Lets a conflicting call pass because it will stay in order by itself, as by joining the same
     * batch. May be NULL. */
    bool (*admits)(struct kw_barrier *barrier, const struct kw_call *call);

    struct kw_client *client; /* NULL while it is down */
    struct kw_barrier *prev, *next;
};

/* Clients that wait for the same thing. Zero it first. */
struct kw_parked {
    struct kw_client *first;
};

/* The keys of one Cluster slot share a bit. */
uint64_t kw_key_bit(struct kw_str key);

/* The client must be owed a reply, or be held, for as long as the barrier is up. */
void kw_barrier_raise(struct kw_barrier *barrier, struct kw_client *client);
void kw_barrier_lower(struct kw_barrier *barrier);

/* Whether the client's next command may go. With a NULL call, whether any could. */
bool kw_barriers_admit(struct kw_client *client, const struct kw_call *call);

/* Holds nest. A held client stays valid even if its connection closes. */
void kw_client_hold(struct kw_client *client);
void kw_client_release(struct kw_client *client);

/* Holds the client until kw_parked_release. It can be in one list at a time, so park it only in
 * order to make its next command wait. */
void kw_client_park(struct kw_client *client, struct kw_parked *list);
void kw_parked_release(struct kw_parked *list);

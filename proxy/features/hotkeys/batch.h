/* Reads of an offloaded key that wait together for one fence (policy/heat/fence.h) and, unless they
 * are cached, for one copy or replica.
 *
 *   open ---> sent ---> key unchanged, rights confirmed, source intact ---> answered
 *                  \--> anything else ------------------------------------> sent to the key
 *
 * Since a read may yet be sent to the key, a client joins only when it has nothing else unanswered,
 * and a barrier then holds back all but further reads for the same batch. Once one of its reads
 * goes to the key, so do its later ones. */
#pragma once

#include "proxy/features/hotkeys/offload.h"

/* Only a client that has read from an offload has one. */
struct kw_hot_client {
    struct kw_barrier barrier;   /* up while it has a batch */
    struct kw_read_batch *batch; /* where its reads wait, or NULL */
    /* While this is the worker's generation, the client has written no hot key since settled_us. */
    uint64_t generation, settled_us;
};

static inline bool kw_client_in_batch(const struct kw_client *client)
{
    return client->hot && client->hot->batch;
}

/* Whether the call reads just this key, and its reply follows from the key's value. */
static inline bool kw_call_reads_key(const struct kw_call *call, struct kw_str key)
{
    return call->command->flags & KW_REPEATABLE && kw_call_arity_ok(call) &&
           kw_str_equal(call->argv[1], key);
}

/* Takes the request, or returns false if the offload cannot serve it. */
KW_MUST_CHECK bool kw_read_batch_offer(struct kw_offload *offload, struct kw_request *request,
                                       uint64_t staleness_ms);

/* Keeps a read that is for the key itself behind the others in the client's batch. */
enum kw_verdict kw_read_batch_follow(struct kw_request *request);

/* A fence without reads. It also counts as a use of the key, which Redis would otherwise evict. */
void kw_read_batch_keepalive(struct kw_offload *offload);

/* Sends the reads in an ended offload's open batches to the key. */
void kw_read_batches_abandon(struct kw_offload *offload);

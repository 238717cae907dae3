/* Reads that wait together for one fence, and for one source unless they are cached.
 *
 *   open ---> sent ---> fence held, rights confirmed, source vouched for ---> answered
 *                  \--> anything else --------------------------------------> sent to the key
 *
 * A client joins only when it has nothing unanswered elsewhere, and then sends nothing elsewhere
 * until the batch is over. Once one of its reads goes to the key, so do its later ones. */
#pragma once

#include "proxy/features/hotkeys/offload.h"

/* Returns false if the offload cannot take this read. */
KW_MUST_CHECK bool kw_read_batch_offer(struct kw_offload *offload, struct kw_client *client,
                                       const struct kw_call *call, uint64_t staleness_ms,
                                       struct kw_waiter *to);

/* Keeps a read that is for the key itself behind the client's batch. */
void kw_read_batch_follow(struct kw_client *client, const struct kw_call *call,
                          struct kw_waiter *to);

/* A fence without reads. It also counts as a use of the key, which Redis would otherwise evict. */
void kw_read_batch_keepalive(struct kw_offload *offload);

/* Sends the reads of an ended offload's open batches to the key. */
void kw_read_batches_abandon(struct kw_offload *offload);

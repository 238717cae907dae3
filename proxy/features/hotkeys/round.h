/* Reads that wait together for one fence, and for one source unless they are cached.
 *
 *   open ---> sent ---> fence held, rights confirmed, source vouched for ---> answered
 *                  \--> anything else --------------------------------------> sent to the key
 *
 * A client joins only when it has nothing unanswered elsewhere, and then sends nothing elsewhere
 * until the round is over. Once one of its reads goes to the key, so do its later ones. */
#pragma once

#include "proxy/features/hotkeys/standin.h"

/* Returns false if the stand-in cannot take this read. */
KW_MUST_CHECK bool kw_round_offer(struct kw_standin *standin, struct kw_client *client,
                                  const struct kw_call *call, uint64_t staleness_ms,
                                  struct kw_waiter *to);

/* Keeps a read that is for the key itself behind the client's round. */
void kw_round_follow(struct kw_client *client, const struct kw_call *call, struct kw_waiter *to);

/* A fence without reads. It also counts as a use of the key, which Redis would otherwise evict. */
void kw_round_send_upkeep(struct kw_standin *standin);

/* Sends the reads of an ended stand-in's open rounds to the key. */
void kw_rounds_abandon(struct kw_standin *standin);

/* The first stage of the chain in proxy/conn/clients/stages.h, which only watches. */
#pragma once

#include "proxy/features/limits/stage.h"

/* The first member of a worker's struct kw_stats. */
struct kw_sieve {
    int64_t countdown; /* commands until the next sample */
    size_t outsized;   /* a value larger than this is always counted */
};

void kw_stats_sample(struct kw_client *client, const struct kw_call *call, struct kw_waiter *to);

static inline void kw_stats_run(struct kw_client *client, const struct kw_call *call,
                                struct kw_waiter *to)
{
    struct kw_sieve *sieve = (struct kw_sieve *)client->worker->stats;
    if (KW_LIKELY(--sieve->countdown > 0 && call->raw.len <= sieve->outsized))
        kw_limits_run(client, call, to);
    else
        kw_stats_sample(client, call, to);
}

/* The first stage of the chain in proxy/conn/clients/stages.h, which only watches. */
#pragma once

#include "proxy/pipeline/request.h"

/* The first member of a worker's struct kw_stats. */
struct kw_sieve {
    int64_t countdown; /* commands until the next sample */
    size_t outsized;   /* a value larger than this is always counted */
};

void kw_stats_sample(struct kw_client *client, const struct kw_call *call, struct kw_waiter *to);

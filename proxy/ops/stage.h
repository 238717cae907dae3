/* The first stage of the chain in proxy/clients/stages.h, which only watches. */
#pragma once

#include "proxy/admission/stage.h"

static inline void kw_ops_run(struct kw_client *client, const struct kw_call *call,
                              struct kw_waiter *to)
{
    kw_admission_run(client, call, to);
}

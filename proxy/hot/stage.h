/* The hot stage of the chain in proxy/clients/stages.h. */
#pragma once

#include "proxy/clients/client.h"
#include "proxy/clients/notice.h"
#include "proxy/split/stage.h"

static inline bool kw_hot_ready(KW_UNUSED struct kw_client *client,
                                KW_UNUSED const struct kw_call *call)
{
    return true;
}

static inline void kw_hot_run(struct kw_client *client, const struct kw_call *call,
                              struct kw_waiter *to)
{
    kw_split_run(client, call, to);
}

static inline void kw_hot_notice(KW_UNUSED const struct kw_notice *notice)
{
}

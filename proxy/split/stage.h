/* The split stage of the chain in proxy/clients/stages.h. */
#pragma once

#include "proxy/clients/client.h"
#include "proxy/clients/notice.h"
#include "proxy/upstream/route.h"

static inline bool kw_split_ready(KW_UNUSED struct kw_client *client,
                                  KW_UNUSED const struct kw_call *call)
{
    return true;
}

static inline void kw_split_run(struct kw_client *client, const struct kw_call *call,
                                struct kw_waiter *to)
{
    kw_route(client, call, to);
}

static inline void kw_split_notice(KW_UNUSED const struct kw_notice *notice)
{
}

/* Whether kw_split_run would hand this call to kw_route untouched. */
static inline bool kw_split_passes(KW_UNUSED struct kw_client *client,
                                   KW_UNUSED const struct kw_call *call)
{
    return true;
}

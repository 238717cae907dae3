/* Compression's place in the chain of proxy/clients/stages.h: first, so that the other stages see
 * values as they are stored. */
#pragma once

#include "proxy/ops/stage.h"

static inline void kw_compress_run(struct kw_client *client, const struct kw_call *call,
                                   struct kw_waiter *to)
{
    kw_ops_run(client, call, to);
}

/* Whether a command that is still arriving has a value whose stored size is not known yet. */
static inline bool kw_compress_awaits(KW_UNUSED const struct kw_client *client,
                                      KW_UNUSED const struct kw_call *call,
                                      KW_UNUSED uint32_t known)
{
    return false;
}

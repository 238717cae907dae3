/* Compression in the chain of proxy/clients/stages.h. Values are deflated before admission, which
 * so judges what is stored. All else happens in the split stage (compress.h), behind the hot
 * stage, whose cache so holds what clients read. */
#pragma once

#include "policy/cure/handling.h"
#include "proxy/ops/stage.h"

void kw_compress_store(struct kw_client *client, const struct kw_call *call, struct kw_waiter *to);

static inline void kw_compress_run(struct kw_client *client, const struct kw_call *call,
                                   struct kw_waiter *to)
{
    if (KW_LIKELY(kw_split_is_quiet(client->worker, client->db) &&
                  call->command->id != KW_CMD_SWAPDB))
        kw_ops_run(client, call, to);
    else
        kw_compress_store(client, call, to);
}

/* Whether a command that is still arriving has a value whose stored size is not known yet. */
bool kw_compress_awaits(const struct kw_client *client, const struct kw_call *call, uint32_t known);

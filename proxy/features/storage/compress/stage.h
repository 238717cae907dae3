/* Compression in the chain of proxy/conn/clients/stages.h. Values are deflated before admission,
 * which so judges what is stored, and inflated as they come off a link, so every stage sees what
 * clients read. Commands that cannot see through an envelope are guarded in the split stage
 * (compress.h).
 */
#pragma once

#include "policy/compress/envelope.h"
#include "policy/compress/handling.h"
#include "proxy/features/storage/split/stage.h"

void kw_compress_store(struct kw_client *client, const struct kw_call *call, struct kw_waiter *to);

/* Whether it may store a value that a read would take for an envelope. */
static inline bool kw_call_may_store_mark(const struct kw_call *call)
{
    if (KW_LIKELY(call->command->stores.kind != KW_STORES_VALUE))
        return false;
    for (uint32_t at = 2; at < call->argc; at++)
        if (call->argv[at].len >= KW_SEAL_LEN && call->argv[at].ptr[0] == KW_ENVELOPE_MAGIC[0])
            return true;
    return false;
}

/* Returns the reply as it would be without envelopes, which may be in `out`. */
struct kw_str kw_compress_open(const struct kw_marked *marked, struct kw_buf *out);

/* Whether a command that is still arriving has a value whose stored size is not known yet. */
bool kw_compress_awaits(const struct kw_client *client, const struct kw_call *call, uint32_t known);

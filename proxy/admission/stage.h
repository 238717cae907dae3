/* The admission stage of the chain in proxy/clients/stages.h. */
#pragma once

#include "proxy/clients/client.h"
#include "proxy/clients/notice.h"
#include "proxy/hot/stage.h"

static inline bool kw_admission_ready(KW_UNUSED struct kw_client *client,
                                      KW_UNUSED const struct kw_call *call)
{
    return true;
}

static inline void kw_admission_run(struct kw_client *client, const struct kw_call *call,
                                    struct kw_waiter *to)
{
    kw_hot_run(client, call, to);
}

static inline void kw_admission_notice(KW_UNUSED const struct kw_notice *notice)
{
}

/* Judges a large command that is still arriving: see kw_frame_peek. Returns true after writing the
 * refusal, and the rest is then discarded. It is asked again as the command grows, and `run` sees
 * the whole of one that was not refused. */
static inline bool kw_admission_refuses_early(KW_UNUSED struct kw_client *client,
                                              KW_UNUSED const struct kw_call *call,
                                              KW_UNUSED uint32_t known,
                                              KW_UNUSED struct kw_buf *refusal)
{
    return false;
}

/* Frees client->admission, just before the client is freed. */
static inline void kw_admission_leave(KW_UNUSED struct kw_client *client)
{
}

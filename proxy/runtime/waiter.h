/* How a reply finds whoever waits for it. */
#pragma once

#include "protocol/reply.h"

#include <assert.h>

/* Embed one in the state that waits. `done` is called exactly once, on the worker that sent the
 * command, and possibly before the sending function returns. The reply is raw RESP, borrowed for
 * the call. A failure of the proxy's own comes as an error reply too. */
struct kw_waiter {
    void (*done)(struct kw_waiter *waiter, struct kw_str reply);
};

static inline void kw_waiter_done(struct kw_waiter *waiter, struct kw_str reply)
{
    waiter->done(waiter, reply);
}

/* For a command whose reply does not matter. */
extern struct kw_waiter kw_ignore;

/* Pass these two on unchanged: `on-backend-loss` is applied when they reach the client. */
#define KW_REPLY_UNREACHABLE KW_STR("-UNREACHABLE keyweir cannot reach Redis; nothing was sent\r\n")
#define KW_REPLY_UNCERTAIN \
    KW_STR("-UNCERTAIN keyweir got no reply from Redis; the command may or may not have run\r\n")

/* What a command in a transaction gets when the transaction does not run. */
#define KW_REPLY_ABORTED KW_STR("-EXECABORT Transaction discarded because of previous errors.\r\n")

static inline bool kw_reply_is_loss(struct kw_str reply)
{
    return kw_str_equal(reply, KW_REPLY_UNREACHABLE) || kw_str_equal(reply, KW_REPLY_UNCERTAIN);
}

/* Whether the error only means that Redis cannot answer now. */
static inline bool kw_reply_is_outage(struct kw_str error)
{
    static const char *const codes[] = {"LOADING", "BUSY", "MASTERDOWN", "CLUSTERDOWN", "TRYAGAIN"};
    for (size_t i = 0; i < KW_COUNT(codes); i++)
        if (kw_reply_has_code(error, codes[i]))
            return true;
    return kw_reply_is_loss(error);
}

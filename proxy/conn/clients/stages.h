/* The chain that every command of a logged-in client passes:
 *
 *   kw_compress_run -> kw_stats_run -> kw_limits_run -> kw_hot_run -> kw_split_run -> kw_route
 *
 * First each stage's `ready` is asked. One that says no has parked or held the client, or waits
 * for it to fall idle; the same command is offered again afterwards, to every `ready`. So `ready`
 * must be harmless to repeat, and `run` is called once.
 *
 * `run` either answers `to` (kw_client_answer), or hands the next stage the call, or calls of its
 * own making. `to` is NULL for "the client's next reply"; that is the fast path, so pass it along
 * untouched when you can. To answer later, turn it into a waiter with kw_client_reply_slot before
 * `run` returns. The client stays valid until that waiter is called. Whatever is sent after `run`
 * has returned keeps the client's order only under kw_client_hold.
 *
 * In a transaction (client->transaction), calls passed on before `run` returns are queued, and
 * their waiters get their elements of EXEC's reply, or KW_REPLY_ABORTED: do not hold the client for
 * them. An error given to `to` before `run` returns is a queueing error, and aborts it. MULTI, EXEC
 * and the other session commands pass through the stages too.
 *
 * A call may have the wrong number of arguments; pass such a call on for Redis to refuse.
 */
#pragma once

#include "proxy/features/hotkeys/stage.h"
#include "proxy/features/limits/stage.h"
#include "proxy/features/stats/stage.h"
#include "proxy/features/storage/compress/stage.h"
#include "proxy/features/storage/split/stage.h"

/* Returns what stands for the reply, which may be in `out`. */
static inline struct kw_str kw_stages_rewrite(const struct kw_marked *marked, struct kw_buf *out)
{
    return kw_compress_open(marked, out);
}

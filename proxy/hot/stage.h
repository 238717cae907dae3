/* The hot stage of the chain in proxy/clients/stages.h. */
#pragma once

#include "proxy/clients/client.h"
#include "proxy/hot/hot.h"
#include "proxy/split/stage.h"

bool kw_round_admits(const struct kw_round *round, const struct kw_call *call);

/* Counts the call's keys, and passes it on or relieves it. */
void kw_hot_see(struct kw_client *client, const struct kw_call *call, struct kw_waiter *to);

/* Commands wait behind a client's reads of a stand-in, which may yet have to go to the key. */
static inline bool kw_hot_ready(struct kw_client *client, const struct kw_call *call)
{
    return KW_LIKELY(!client->hot || !client->hot->round) ||
           kw_round_admits(client->hot->round, call);
}

static inline bool kw_hot_has_one_key(const struct kw_call *call)
{
    const struct kw_command *command = call->command;
    return command->last_key == 1 && !command->syntax && call->argc > 1 &&
           !(command->flags & (KW_SESSION | KW_ROUTE_ONLY));
}

static inline void kw_hot_run(struct kw_client *client, const struct kw_call *call,
                              struct kw_waiter *to)
{
    if (KW_LIKELY(kw_hot_has_one_key(call) && !client->hot &&
                  kw_meter_skips(&client->worker->hot->meter, 1)))
        kw_split_run(client, call, to);
    else
        kw_hot_see(client, call, to);
}

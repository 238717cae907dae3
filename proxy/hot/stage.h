/* The hot stage of the chain in proxy/clients/stages.h. */
#pragma once

#include "proxy/clients/client.h"
#include "proxy/hot/hot.h"
#include "proxy/split/stage.h"

bool kw_round_admits(const struct kw_round *round, const struct kw_call *call);

/* For a call on one key, argv[1], that is counted already. `hot` may be NULL. */
void kw_hot_attend(struct kw_client *client, const struct kw_call *call, struct kw_tracked *hot,
                   struct kw_waiter *to);

/* For any other call. */
void kw_hot_count_keys(struct kw_client *client, const struct kw_call *call);

/* Commands wait behind a client's reads of a stand-in, which may yet have to go to the key. */
static inline bool kw_hot_ready(struct kw_client *client, const struct kw_call *call)
{
    return KW_LIKELY(!client->hot || !client->hot->round) ||
           kw_round_admits(client->hot->round, call);
}

static inline void kw_hot_run(struct kw_client *client, const struct kw_call *call,
                              struct kw_waiter *to)
{
    const struct kw_command *command = call->command;
    if (KW_LIKELY(command->last_key == 1 && !command->syntax && call->argc > 1 &&
                  !(command->flags & (KW_SESSION | KW_ROUTE_ONLY)))) {
        struct kw_meter *meter = &client->worker->hot->meter;
        struct kw_tracked *hot =
            kw_meter_count(meter, call->argv[1], client->db, command->flags & KW_WRITES);
        if (KW_UNLIKELY(kw_meter_wants_sample(meter) || hot || client->hot)) {
            kw_hot_attend(client, call, hot, to);
            return;
        }
    } else {
        kw_hot_count_keys(client, call);
    }
    kw_split_run(client, call, to);
}

/* The hot stage of the chain in proxy/conn/clients/stages.h. */
#pragma once

#include "proxy/conn/clients/client.h"
#include "proxy/features/hotkeys/hot.h"
#include "proxy/pipeline/request.h"

bool kw_read_batch_admits(const struct kw_read_batch *batch, const struct kw_call *call);

/* Samples or relieves a call of one key that has been counted, or else passes it on. */
void kw_hot_attend(struct kw_client *client, const struct kw_call *call, uint64_t id,
                   struct kw_waiter *to);

/* Counts a call's keys, and notes what it writes. */
void kw_hot_count(struct kw_client *client, const struct kw_call *call);

/* Commands wait behind a client's reads of an offload, which may yet have to go to the key. */
static inline bool kw_hot_ready(struct kw_client *client, const struct kw_call *call)
{
    return KW_LIKELY(!client->hot || !client->hot->batch) ||
           kw_read_batch_admits(client->hot->batch, call);
}

static inline bool kw_hot_has_one_key(const struct kw_call *call)
{
    const struct kw_command *command = call->command;
    return command->last_key == 1 && !command->syntax && call->argc > 1 &&
           !(command->flags & (KW_SESSION | KW_ROUTE_ONLY));
}

/* Whether a key is hot is a branch that the CPU cannot predict, so it is asked only where something
 * may follow. Among other commands in a pipeline, a read can be neither shared nor stood in for. */
static inline bool kw_heat_matters(const struct kw_client *client, uint64_t id, bool writes)
{
    const struct kw_hot *hot = client->worker->hot;
    return !client->order.in_flight || client->hot || id == hot->last_id ||
           KW_METRIC(client->worker, commands) == hot->last_read + 1 || (hot->offloads && writes);
}

#include "proxy/features/storage/split/order.h"

#include "proxy/features/storage/split/plan.h"

#include <assert.h>

static bool joins_batch(struct kw_barrier *barrier, const struct kw_call *call)
{
    if (!barrier->client->split->batch)
        return false;
    struct kw_split_plan plan = kw_split_plan(barrier->client, call);
    return plan.way == KW_WAY_SCRIPT && kw_batches_can_join(barrier->client, &plan.command);
}

/* Sends the batch if the call cannot join it. A batch that fails at once may start a slow path. */
static bool joins_or_follows_batch(struct kw_barrier *barrier, const struct kw_call *call)
{
    struct kw_client *client = barrier->client;
    return joins_batch(barrier, call) || (kw_batches_leave(client) && !client->split->slow_paths);
}

/* Optimistic reads that rely on the same layouts are repeated, if at all, in their order. */
static bool may_follow_optimistic_read(struct kw_barrier *barrier, const struct kw_call *call)
{
    struct kw_client *client = barrier->client;
    enum kw_split_way way = kw_split_plan(client, call).way;
    if (way == KW_WAY_UNLISTED)
        return call->command->flags & KW_READS;
    return (way == KW_WAY_BUCKET || way == KW_WAY_PLAIN_READ) &&
           client->split->layout_changes == client->worker->split->layout_changes;
}

static const struct kw_barrier barriers[KW_SPLIT_STEPS] = {
    [KW_IN_BATCH] = {KW_EVERY_KEY, .access = KW_ACCESS_WRITES, joins_or_follows_batch},
    [KW_IN_AWAITED_BATCH] = {KW_EVERY_KEY, .access = KW_ACCESS_WRITES, joins_or_follows_batch},
    [KW_MAY_FALL_BACK] = {0, .access = KW_ACCESS_WRITES,
                          joins_batch}, /* each command adds its key */
    [KW_READING_WHOLE] = {KW_EVERY_KEY, .access = KW_ACCESS_READS},
    [KW_READING_OPTIMISTICALLY] = {KW_EVERY_KEY, .access = KW_ACCESS_WRITES,
                                   may_follow_optimistic_read},
    [KW_ON_SLOW_PATH] = {KW_EVERY_KEY, .access = KW_ACCESS_WRITES},
    [KW_RETRYING] = {KW_EVERY_KEY, .access = KW_ACCESS_WRITES},
};

struct kw_split_client *kw_split_client_of(struct kw_client *client)
{
    if (!client->split)
        client->split = calloc(1, sizeof *client->split);
    return client->split;
}

void kw_split_begin(struct kw_client *client, enum kw_split_step step)
{
    if (client->split->commands[step]++)
        return;
    client->split->barriers[step] = barriers[step];
    kw_barrier_raise(&client->split->barriers[step], client);
}

void kw_split_end(struct kw_client *client, enum kw_split_step step)
{
    assert(client->split->commands[step]);
    if (!--client->split->commands[step])
        kw_barrier_lower(&client->split->barriers[step]);
}

uint32_t kw_split_owed(const struct kw_client *client)
{
    return kw_split_count(client, KW_IN_BATCH) + kw_split_count(client, KW_IN_AWAITED_BATCH) +
           kw_split_count(client, KW_READING_OPTIMISTICALLY) +
           kw_split_count(client, KW_ON_SLOW_PATH);
}

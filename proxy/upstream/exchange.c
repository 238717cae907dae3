#include "proxy/upstream/exchange.h"

#include "proxy/clients/replies.h"

struct kw_exchange *kw_exchange_new(struct kw_worker *worker, struct kw_client *client,
                                    struct kw_waiter *waiter, size_t bytes, uint32_t replies)
{
    struct kw_exchange *exchange = kw_pool_take(&worker->exchanges, sizeof *exchange);
    if (KW_LIKELY(exchange))
        *exchange = (struct kw_exchange){.client = client,
                                         .waiter = waiter,
                                         .bytes = bytes,
                                         .replies = replies,
                                         .commands = replies,
                                         .slot = KW_NO_SLOT,
                                         .stamp = ++worker->backend.stamp,
                                         .began_ms = kw_now_ms(worker)};
    return exchange;
}

void kw_exchange_depart(struct kw_exchange *exchange)
{
    struct kw_client *client = exchange->client;
    if (!client)
        return;
    if (!client->order.in_flight++)
        client->order.epoch = client->worker->backend.epoch;
    client->order.stamp = client->worker->backend.stamp;
}

void kw_exchange_land(struct kw_exchange *exchange)
{
    struct kw_client *client = exchange->client;
    if (!client || --client->order.in_flight)
        return;
    client->order.guard_reads = client->order.guard_writes = 0;
    client->order.has_slots = false;
    if (KW_UNLIKELY(client->order.backlog.first))
        kw_task_defer(client->worker, &client->order.replay);
}

static void finish_one(struct kw_worker *worker, struct kw_exchange *exchange, struct kw_str reply)
{
    struct kw_client *client = exchange->client;
    struct kw_waiter *waiter = exchange->waiter;
    uint32_t replies = exchange->replies;
    if (KW_UNLIKELY(exchange->lane))
        kw_lane_unref(exchange->lane);
    if (KW_UNLIKELY(exchange->copy))
        free(exchange->copy);
    kw_pool_give(&worker->exchanges, exchange);
    if (waiter)
        kw_waiter_done(waiter, reply);
    else if (client && replies)
        kw_client_repeat(client, reply, replies);
    if (client)
        kw_client_progress(client);
}

void kw_exchange_finish(struct kw_worker *worker, struct kw_exchange *exchange, struct kw_str reply)
{
    for (struct kw_exchange *follower = exchange->followers, *next; follower; follower = next) {
        next = follower->next;
        kw_exchange_land(follower);
        finish_one(worker, follower, reply);
    }
    finish_one(worker, exchange, reply);
}

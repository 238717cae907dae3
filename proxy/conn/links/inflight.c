#include "proxy/conn/links/inflight.h"

#include "proxy/conn/clients/replies.h"

struct kw_inflight *kw_inflight_new(struct kw_worker *worker, struct kw_client *client,
                                    struct kw_waiter *waiter, size_t bytes, uint32_t replies)
{
    struct kw_inflight *inflight = kw_free_list_take(&worker->inflight_entries, sizeof *inflight);
    if (KW_LIKELY(inflight))
        *inflight = (struct kw_inflight){.client = client,
                                         .waiter = waiter,
                                         .bytes = bytes,
                                         .replies = replies,
                                         .commands = replies,
                                         .slot = KW_NO_SLOT,
                                         .stamp = ++worker->backend->stamp,
                                         .began_ms = kw_now_ms(worker)};
    return inflight;
}

void kw_inflight_count(struct kw_inflight *inflight)
{
    struct kw_client *client = inflight->client;
    if (!client)
        return;
    assert(!inflight->counted);
    inflight->counted = true;
    if (!client->order.in_flight++)
        client->order.epoch = client->worker->backend->epoch;
    client->order.stamp = client->worker->backend->stamp;
}

void kw_inflight_uncount(struct kw_inflight *inflight)
{
    struct kw_client *client = inflight->client;
    assert(!client || (inflight->counted && client->order.in_flight));
    inflight->counted = false;
    if (!client || --client->order.in_flight)
        return;
    client->order.guard_reads = client->order.guard_writes = 0;
    client->order.has_slots = false;
    if (KW_UNLIKELY(client->order.backlog.first))
        kw_task_defer(client->worker, &client->order.send_backlog);
}

static void finish_one(struct kw_worker *worker, struct kw_inflight *inflight, struct kw_str reply)
{
    struct kw_client *client = inflight->client;
    struct kw_waiter *waiter = inflight->waiter;
    uint32_t replies = inflight->replies;
    assert(!inflight->counted);
    if (KW_UNLIKELY(inflight->pool))
        kw_pool_unref(inflight->pool);
    if (KW_UNLIKELY(inflight->copy))
        free(inflight->copy);
    kw_free_list_give(&worker->inflight_entries, inflight);
    if (waiter)
        kw_waiter_done(waiter, reply);
    else if (client && replies)
        kw_client_repeat(client, reply, replies);
    if (client)
        kw_client_progress(client);
}

void kw_inflight_finish(struct kw_worker *worker, struct kw_inflight *inflight, struct kw_str reply)
{
    for (struct kw_inflight *follower = inflight->followers, *next; follower; follower = next) {
        next = follower->next;
        kw_inflight_uncount(follower);
        finish_one(worker, follower, reply);
    }
    finish_one(worker, inflight, reply);
}

#include "proxy/upstream/order.h"

#include "protocol/write.h"
#include "proxy/clients/flight.h"
#include "proxy/clients/replies.h"
#include "proxy/session/own.h"
#include "proxy/upstream/link_life.h"

#define REPLY_OVERTAKEN \
    KW_STR("-TRYAGAIN The Cluster turned this command away and ran a later one; nothing was " \
           "written\r\n")

static uint64_t slot_bit(int slot)
{
    return slot < 0 ? 0 : (uint64_t)1 << slot % 64;
}

/* A command on several keys can get TRYAGAIN while the next, on one of them, runs. */
static bool is_guarded(const struct kw_order *order, int slot, uint32_t flags)
{
    uint64_t guards = order->guard_writes | (flags & KW_PARCEL_WRITES ? order->guard_reads : 0);
    return guards & slot_bit(slot);
}

static uint8_t track_for(const struct kw_client *client, uint32_t flags)
{
    if (KW_UNLIKELY(client->flight.track) && !client->flight.derailed)
        return client->flight.track;
    return flags & KW_PARCEL_SCRIPT ? KW_TRACK_SCRIPTS : KW_TRACK_COMMON;
}

static struct kw_link *shared_link(struct kw_client *client, struct kw_node *node, uint32_t flags)
{
    struct kw_order *order = &client->order;
    if (!order->in_flight)
        order->track = track_for(client, flags);
    struct kw_link *link = kw_lane_link_on(client->lane, node, order->track);
    if (KW_UNLIKELY(link && kw_link_is_stalled(link)) && !order->in_flight) {
        kw_link_retire(link);
        link = kw_lane_link_on(client->lane, node, order->track);
    }
    return link;
}

static bool must_wait(struct kw_client *client, const struct kw_node *node, int slot,
                      uint32_t flags)
{
    const struct kw_order *order = &client->order;
    bool changes_link =
        flags & KW_PARCEL_OWN_LINK || (flags & KW_PARCEL_SCRIPT && order->track == KW_TRACK_COMMON);
    if (flags & KW_PARCEL_EVERY_SLOT && order->in_flight && order->has_slots)
        return true;
    return order->in_flight &&
           (order->epoch != client->worker->backend.epoch || is_guarded(order, slot, flags) ||
            (changes_link && !kw_own_link(client, node)));
}

static struct kw_link *link_for(struct kw_client *client, struct kw_node *node, uint32_t flags)
{
    if (KW_UNLIKELY(client->lost || client->closed))
        return NULL;
    if (KW_UNLIKELY(client->own || flags & KW_PARCEL_OWN_LINK)) {
        bool shares;
        struct kw_link *link = kw_own_choose(client, node, flags & KW_PARCEL_OWN_LINK, &shares);
        if (!shares)
            return link;
    }
    return shared_link(client, node, flags);
}

struct kw_link *kw_order_link(struct kw_client *client, int slot, uint32_t flags)
{
    struct kw_node *node = kw_backend_node(client->worker, slot);
    if (KW_UNLIKELY(client->order.backlog.first) || must_wait(client, node, slot, flags))
        return NULL;
    return link_for(client, node, flags);
}

static struct kw_node *node_for(const struct kw_worker *worker, const struct kw_exchange *exchange)
{
    return exchange->node ? exchange->node : kw_backend_node(worker, exchange->slot);
}

static void note_departure(struct kw_link *link, const struct kw_exchange *exchange)
{
    struct kw_client *client = exchange->client;
    uint32_t flags = exchange->flags;
    client->order.has_slots |= exchange->slot >= 0;
    if (flags & KW_PARCEL_WRITES)
        client->wrote |= kw_node_bit(link->node);
    if (flags & (KW_PARCEL_MANY_KEYS | KW_EXCHANGE_BOUNCED))
        *(flags & KW_PARCEL_WRITES ? &client->order.guard_writes : &client->order.guard_reads) |=
            slot_bit(exchange->slot);
    if (KW_UNLIKELY(flags & KW_PARCEL_BLOCKS) && link->use == KW_LINK_OWNED) {
        link->patient = true;
        link->half_closing = client->at_eof;
    }
}

static void put(struct kw_worker *worker, struct kw_link *link, struct kw_exchange *exchange,
                const char *bytes)
{
    if (KW_UNLIKELY(!link)) {
        KW_METRIC(worker, unreachable) += exchange->replies;
        kw_exchange_finish(worker, exchange, KW_REPLY_UNREACHABLE);
        return;
    }
    if (!(exchange->flags & KW_EXCHANGE_UNCONNECTED))
        exchange->began_ms = kw_now_ms(worker);
    exchange->flags &= ~(uint32_t)KW_EXCHANGE_UNCONNECTED;
    if (KW_UNLIKELY(exchange->flags & KW_PARCEL_ASKING))
        kw_link_send(link, NULL, KW_STR("*1\r\n$6\r\nASKING\r\n"), 1, &kw_ignore);
    if (exchange->client)
        note_departure(link, exchange);
    kw_link_append(link, exchange, bytes);
}

/* Returns false, having finished the exchange, if memory has run out. */
static bool keep_copy(struct kw_worker *worker, struct kw_exchange *exchange, const char *bytes)
{
    if (bytes && !exchange->copy && (exchange->copy = malloc(exchange->bytes)))
        memcpy(exchange->copy, bytes, exchange->bytes);
    if (exchange->copy)
        return true;
    kw_exchange_finish(worker, exchange, KW_REPLY_UNREACHABLE);
    return false;
}

static void add_to_backlog(struct kw_backlog *backlog, struct kw_exchange *exchange)
{
    struct kw_exchange **place = &backlog->first;
    if (backlog->first && backlog->last->stamp <= exchange->stamp)
        place = &backlog->last->next;
    while (*place && (*place)->stamp <= exchange->stamp)
        place = &(*place)->next;
    exchange->next = *place;
    *place = exchange;
    if (!exchange->next)
        backlog->last = exchange;
}

void kw_order_send(struct kw_lane *lane, struct kw_exchange *exchange, const char *bytes)
{
    struct kw_worker *worker = lane->worker;
    struct kw_client *client = exchange->client;
    struct kw_node *node = node_for(worker, exchange);
    if (!client) {
        put(worker, kw_lane_link(lane, node), exchange, bytes);
    } else if (client->order.backlog.first ||
               must_wait(client, node, exchange->slot, exchange->flags)) {
        if (keep_copy(worker, exchange, bytes))
            add_to_backlog(&client->order.backlog, exchange);
    } else if (KW_UNLIKELY(exchange->bytes > KW_LARGEST_SHARED_PARCEL) &&
               bytes == client->in.data) {
        add_to_backlog(&client->order.backlog, exchange);
        client->order.wants_input = true;
    } else {
        put(worker, link_for(client, node, exchange->flags), exchange, bytes);
    }
}

void kw_order_take_input(struct kw_client *client)
{
    struct kw_worker *worker = client->worker;
    struct kw_exchange *exchange = client->order.backlog.first;
    struct kw_link *link = link_for(client, node_for(worker, exchange), exchange->flags);
    struct kw_buf input = client->in;
    client->order.backlog.first = exchange->next;
    client->order.wants_input = false;
    if (link && !kw_buf_len(&link->out) && !(exchange->flags & KW_PARCEL_ASKING)) {
        client->in = link->out;
        kw_buf_add(&client->in, kw_str_skip(kw_buf_str(&input), exchange->bytes));
        link->out = input;
        kw_buf_clear(&link->out);
    }
    put(worker, link, exchange, input.data);
    kw_task_defer(worker, &client->order.replay);
}

static bool is_still_put_off(struct kw_client *client)
{
    client->pauses_links |= kw_client_is_congested(client);
    return kw_client_is_congested(client) || client->order.in_flight >= KW_LEAST_WINDOW;
}

void kw_order_replay(struct kw_task *task)
{
    struct kw_client *client = KW_CONTAINER(task, struct kw_client, order.replay);
    struct kw_worker *worker = client->worker;
    for (struct kw_exchange *exchange; (exchange = client->order.backlog.first);) {
        struct kw_node *node = node_for(worker, exchange);
        uint64_t now = kw_clock_us();
        if (must_wait(client, node, exchange->slot, exchange->flags) ||
            (exchange->flags & KW_EXCHANGE_PUT_OFF && is_still_put_off(client)))
            return;
        if (now < exchange->due_us && !client->closed) {
            kw_task_after(worker, task, exchange->due_us - now);
            return;
        }
        client->order.backlog.first = exchange->next;
        if (exchange->flags & KW_EXCHANGE_OVERTAKEN)
            kw_exchange_finish(worker, exchange, REPLY_OVERTAKEN);
        else
            put(worker, link_for(client, node, exchange->flags), exchange, exchange->copy);
    }
    kw_client_progress(client);
}

void kw_order_resend_strays(struct kw_task *task)
{
    struct kw_worker *worker = KW_CONTAINER(task, struct kw_worker, backend.resend);
    struct kw_backlog *strays = &worker->backend.strays;
    for (struct kw_exchange *exchange; (exchange = strays->first);) {
        strays->first = exchange->next;
        kw_order_send(exchange->lane, exchange, exchange->copy);
    }
}

static void take_back_one(struct kw_link *link, struct kw_exchange *exchange, const char *bytes,
                          uint64_t delay_us)
{
    struct kw_worker *worker = link->worker;
    struct kw_client *client = exchange->client;
    struct kw_task *resend = &worker->backend.resend;
    kw_exchange_land(exchange);
    if (!keep_copy(worker, exchange, bytes))
        return;
    exchange->replies = exchange->commands;
    if (client) {
        exchange->due_us = delay_us ? kw_clock_us() + delay_us : 0;
        add_to_backlog(&client->order.backlog, exchange);
        client->order.epoch = UINT64_MAX; /* nothing more leaves until all in flight have landed */
        kw_task_defer(worker, &client->order.replay);
        return;
    }
    if (!exchange->lane)
        exchange->lane = kw_lane_ref(link->lane);
    add_to_backlog(&worker->backend.strays, exchange);
    if (!resend->queue)
        kw_task_after(worker, resend, delay_us);
}

void kw_order_take_back(struct kw_link *link, struct kw_exchange *exchange, const char *bytes,
                        uint64_t delay_us)
{
    if (!exchange->followers) {
        take_back_one(link, exchange, bytes, delay_us);
        return;
    }
    for (struct kw_exchange *follower = exchange->followers, *next; follower; follower = next) {
        next = follower->next;
        follower->flags = exchange->flags;
        follower->node = exchange->node;
        follower->bounced_ms = exchange->bounced_ms;
        take_back_one(link, follower, bytes, delay_us);
    }
    kw_pool_give(&link->worker->exchanges, exchange);
}

void kw_order_ran(const struct kw_exchange *exchange)
{
    const struct kw_client *client = exchange->client;
    for (struct kw_exchange *earlier = client ? client->order.backlog.first : NULL;
         earlier && earlier->stamp < exchange->stamp; earlier = earlier->next)
        if ((earlier->flags & (KW_EXCHANGE_BOUNCED | KW_EXCHANGE_ASKED)) == KW_EXCHANGE_BOUNCED &&
            earlier->slot == exchange->slot &&
            (earlier->flags | exchange->flags) & KW_PARCEL_WRITES)
            earlier->flags |= KW_EXCHANGE_OVERTAKEN;
}

static bool can_leave(const struct kw_link *link, const struct kw_exchange *exchange)
{
    const struct kw_worker *worker = link->worker;
    const struct kw_client *client = exchange->client;
    if (exchange->followers || exchange->flags & KW_EXCHANGE_PINNED || worker->stopping ||
        (client && client->order.stuck_on == link->batch))
        return false;
    if (link->deposed && exchange->flags & KW_EXCHANGE_FIXED)
        return false;
    return link->established ||
           kw_now_ms(worker) - exchange->began_ms < worker->config->backend.connect_timeout;
}

static void mark_stuck(const struct kw_link *link, const struct kw_exchange *exchange)
{
    if (exchange->client)
        exchange->client->order.stuck_on = link->batch;
    for (const struct kw_exchange *each = exchange->followers; each; each = each->next)
        each->client->order.stuck_on = link->batch;
}

static void move_elsewhere(struct kw_link *link, struct kw_exchange *exchange, const char *bytes)
{
    struct kw_worker *worker = link->worker;
    if (!link->established)
        exchange->flags |= KW_EXCHANGE_UNCONNECTED;
    if (exchange->waiter) {
        if (!(exchange->flags & KW_EXCHANGE_FIXED)) {
            exchange->node = NULL;
            exchange->flags &= ~(uint32_t)KW_PARCEL_ASKING;
        }
        take_back_one(link, exchange, bytes, 0);
        return;
    }
    /* A run cannot wait in a backlog, and need not: it comes before all else of its client's. */
    struct kw_client *client = exchange->client;
    kw_exchange_land(exchange);
    put(worker,
        client->lost ? NULL
                     : kw_lane_link_on(link->lane, worker->backend.primary, client->order.track),
        exchange, bytes);
}

void kw_order_rescue(struct kw_link *link)
{
    struct kw_exchange **place = &link->first, *last = NULL;
    bool sent = true;
    for (struct kw_exchange *each = link->first; each; each = each->next) {
        sent = sent && each != link->unsent;
        if (sent || !can_leave(link, each))
            mark_stuck(link, each);
        if (sent)
            place = &(last = each)->next;
    }
    /* Detached first, because a waiter may be called while they move. */
    struct kw_exchange *unsent = *place;
    KW_SCOPED_BUF(batch);
    kw_buf_add(&batch, kw_str_skip(kw_buf_str(&link->out), link->sealed));
    if (!unsent || batch.failed)
        return;
    struct kw_exchange *leaving = NULL, **leaving_end = &leaving;
    size_t offset = 0;
    link->out.tail = link->out.head + link->sealed;
    link->unsent = NULL;
    kw_link_end_run(link);
    for (struct kw_exchange *each = unsent; each; each = each->next) {
        if (can_leave(link, each)) {
            each->offset = offset;
            leaving_end = &(*leaving_end = each)->next;
        } else {
            kw_buf_add(&link->out, (struct kw_str){batch.data + offset, each->bytes});
            place = &(*place = last = each)->next;
            link->unsent = link->unsent ? link->unsent : each;
        }
        offset += each->bytes;
    }
    *place = *leaving_end = NULL;
    link->last = last;
    link->batch = ++link->worker->backend.stamp;
    for (struct kw_exchange *each = leaving, *next; each; each = next) {
        next = each->next;
        move_elsewhere(link, each, batch.data + each->offset);
    }
}

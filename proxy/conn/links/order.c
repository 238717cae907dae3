#include "proxy/conn/links/order.h"

#include "proxy/conn/clients/replies.h"
#include "proxy/conn/clients/window.h"
#include "proxy/conn/links/link_life.h"
#include "proxy/conn/session/dedicated.h"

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
    uint64_t guards = order->guard_writes | (flags & KW_SEND_WRITES ? order->guard_reads : 0);
    return guards & slot_bit(slot);
}

static uint8_t group_for(const struct kw_client *client, uint32_t flags)
{
    if (KW_UNLIKELY(client->window.group) && !client->window.group_refused)
        return client->window.group;
    return flags & KW_SEND_SCRIPT ? KW_GROUP_SCRIPTS : KW_GROUP_COMMON;
}

static struct kw_link *shared_link(struct kw_client *client, struct kw_node *node, uint32_t flags)
{
    struct kw_order *order = &client->order;
    if (!order->in_flight)
        order->group = group_for(client, flags);
    struct kw_link *link = kw_pool_link(client->pool, node, order->group);
    if (KW_UNLIKELY(link && kw_link_is_stalled(link)) && !order->in_flight) {
        kw_link_retire(link);
        link = kw_pool_link(client->pool, node, order->group);
    }
    return link;
}

static bool must_wait(struct kw_client *client, const struct kw_node *node, int slot,
                      uint32_t flags)
{
    const struct kw_order *order = &client->order;
    bool changes_link =
        flags & KW_SEND_DEDICATED || (flags & KW_SEND_SCRIPT && order->group == KW_GROUP_COMMON);
    if (flags & KW_SEND_EVERY_SLOT && order->in_flight && order->has_slots)
        return true;
    return order->in_flight &&
           (order->epoch != client->worker->backend->epoch || is_guarded(order, slot, flags) ||
            (changes_link && !kw_dedicated_link(client, node)));
}

static struct kw_link *link_for(struct kw_client *client, struct kw_node *node, uint32_t flags)
{
    if (KW_UNLIKELY(client->state >= KW_CLIENT_LOST))
        return NULL;
    if (KW_UNLIKELY(client->dedicated || flags & KW_SEND_DEDICATED)) {
        bool shares;
        struct kw_link *link =
            kw_dedicated_choose(client, node, flags & KW_SEND_DEDICATED, &shares);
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

static struct kw_node *node_for(const struct kw_worker *worker, const struct kw_inflight *inflight)
{
    return inflight->node ? inflight->node : kw_backend_node(worker, inflight->slot);
}

static void note_sent(struct kw_link *link, const struct kw_inflight *inflight)
{
    struct kw_client *client = inflight->client;
    uint32_t flags = inflight->flags;
    client->order.has_slots |= inflight->slot >= 0;
    if (flags & KW_SEND_WRITES)
        client->wrote |= kw_node_bit(link->node);
    if (flags & (KW_SEND_MANY_KEYS | KW_INFLIGHT_REDIRECTED))
        *(flags & KW_SEND_WRITES ? &client->order.guard_writes : &client->order.guard_reads) |=
            slot_bit(inflight->slot);
    if (KW_UNLIKELY(flags & KW_SEND_BLOCKS) && link->use == KW_LINK_OWNED) {
        link->blocking = true;
        link->half_closing = client->input.at_eof;
    }
}

static void put(struct kw_worker *worker, struct kw_link *link, struct kw_inflight *inflight,
                const char *bytes)
{
    if (KW_UNLIKELY(!link)) {
        KW_METRIC(worker, unreachable) += inflight->replies;
        kw_inflight_finish(worker, inflight, KW_REPLY_UNREACHABLE);
        return;
    }
    if (!(inflight->flags & KW_INFLIGHT_UNCONNECTED))
        inflight->began_ms = kw_now_ms(worker);
    inflight->flags &= ~(uint32_t)KW_INFLIGHT_UNCONNECTED;
    if (KW_UNLIKELY(inflight->flags & KW_SEND_ASKING))
        kw_link_send(link, NULL, KW_STR("*1\r\n$6\r\nASKING\r\n"), 1, &kw_ignore);
    assert(link->use != KW_LINK_SPARE);
    if (inflight->client)
        note_sent(link, inflight);
    kw_link_append(link, inflight, bytes);
}

/* Returns false, having finished the entry, if memory has run out. */
static bool keep_copy(struct kw_worker *worker, struct kw_inflight *inflight, const char *bytes)
{
    if (bytes && !inflight->copy && (inflight->copy = malloc(inflight->bytes)))
        memcpy(inflight->copy, bytes, inflight->bytes);
    if (inflight->copy)
        return true;
    kw_inflight_finish(worker, inflight, KW_REPLY_UNREACHABLE);
    return false;
}

static void add_to_backlog(struct kw_backlog *backlog, struct kw_inflight *inflight)
{
    assert(!inflight->counted);
    struct kw_inflight **at = &backlog->first;
    if (backlog->first && backlog->last->stamp <= inflight->stamp)
        at = &backlog->last->next;
    while (*at && (*at)->stamp <= inflight->stamp)
        at = &(*at)->next;
    inflight->next = *at;
    *at = inflight;
    if (!inflight->next)
        backlog->last = inflight;
}

static void push_backlog(struct kw_client *client, struct kw_inflight *inflight)
{
    if (!client->order.backlog.first)
        kw_barrier_raise(&client->order.barrier, client);
    add_to_backlog(&client->order.backlog, inflight);
}

static void pop_backlog(struct kw_client *client)
{
    if (!(client->order.backlog.first = client->order.backlog.first->next))
        kw_barrier_lower(&client->order.barrier);
}

void kw_order_send(struct kw_pool *pool, struct kw_inflight *inflight, const char *bytes)
{
    struct kw_worker *worker = pool->worker;
    struct kw_client *client = inflight->client;
    struct kw_node *node = node_for(worker, inflight);
    if (!client) {
        put(worker, kw_pool_link(pool, node, KW_GROUP_COMMON), inflight, bytes);
    } else if (client->order.backlog.first ||
               must_wait(client, node, inflight->slot, inflight->flags)) {
        if (keep_copy(worker, inflight, bytes))
            push_backlog(client, inflight);
    } else if (KW_UNLIKELY(inflight->bytes > KW_LARGEST_SHARED_REQUEST) &&
               bytes == client->in.data) {
        push_backlog(client, inflight);
        client->order.wants_input = true;
    } else {
        put(worker, link_for(client, node, inflight->flags), inflight, bytes);
    }
}

void kw_order_take_input(struct kw_client *client)
{
    struct kw_worker *worker = client->worker;
    struct kw_inflight *inflight = client->order.backlog.first;
    struct kw_link *link = link_for(client, node_for(worker, inflight), inflight->flags);
    struct kw_buf input = client->in;
    pop_backlog(client);
    client->order.wants_input = false;
    if (link && !kw_buf_len(&link->out) && !(inflight->flags & KW_SEND_ASKING)) {
        client->in = link->out;
        kw_buf_add(&client->in, kw_str_skip(kw_buf_str(&input), inflight->bytes));
        link->out = input;
        kw_buf_clear(&link->out);
    }
    put(worker, link, inflight, input.data);
    kw_task_defer(worker, &client->order.send_backlog);
}

static bool replay_must_wait(struct kw_client *client)
{
    client->pauses_links |= kw_client_is_congested(client);
    return kw_client_is_congested(client) || client->order.in_flight >= KW_LEAST_WINDOW;
}

void kw_order_send_backlog(struct kw_task *task)
{
    struct kw_client *client = KW_CONTAINER(task, struct kw_client, order.send_backlog);
    struct kw_worker *worker = client->worker;
    for (struct kw_inflight *inflight; (inflight = client->order.backlog.first);) {
        struct kw_node *node = node_for(worker, inflight);
        uint64_t now = kw_clock_us();
        if (must_wait(client, node, inflight->slot, inflight->flags) ||
            (inflight->flags & KW_INFLIGHT_REPLAYED && replay_must_wait(client)))
            return;
        if (now < inflight->due_us && !kw_client_is_closed(client)) {
            kw_task_after(worker, task, inflight->due_us - now);
            return;
        }
        pop_backlog(client);
        if (inflight->flags & KW_INFLIGHT_OVERTAKEN)
            kw_inflight_finish(worker, inflight, REPLY_OVERTAKEN);
        else
            put(worker, link_for(client, node, inflight->flags), inflight, inflight->copy);
    }
    kw_client_progress(client);
}

void kw_order_resend(struct kw_task *task)
{
    struct kw_worker *worker = KW_CONTAINER(task, struct kw_backend, resend)->worker;
    struct kw_backlog *backlog = &worker->backend->backlog;
    for (struct kw_inflight *inflight; (inflight = backlog->first);) {
        backlog->first = inflight->next;
        kw_order_send(inflight->pool, inflight, inflight->copy);
    }
}

static void take_back_one(struct kw_link *link, struct kw_inflight *inflight, const char *bytes,
                          uint64_t delay_us)
{
    struct kw_worker *worker = link->worker;
    struct kw_client *client = inflight->client;
    struct kw_task *resend = &worker->backend->resend;
    kw_inflight_uncount(inflight);
    if (!keep_copy(worker, inflight, bytes))
        return;
    inflight->replies = inflight->commands;
    if (client) {
        inflight->due_us = delay_us ? kw_clock_us() + delay_us : 0;
        push_backlog(client, inflight);
        client->order.epoch = UINT64_MAX; /* nothing more is sent until none is in flight */
        kw_task_defer(worker, &client->order.send_backlog);
        return;
    }
    if (!inflight->pool)
        inflight->pool = kw_pool_ref(link->pool);
    add_to_backlog(&worker->backend->backlog, inflight);
    if (!resend->queue)
        kw_task_after(worker, resend, delay_us);
}

void kw_order_take_back(struct kw_link *link, struct kw_inflight *inflight, const char *bytes,
                        uint64_t delay_us)
{
    if (!inflight->followers) {
        take_back_one(link, inflight, bytes, delay_us);
        return;
    }
    for (struct kw_inflight *follower = inflight->followers, *next; follower; follower = next) {
        next = follower->next;
        follower->flags = inflight->flags;
        follower->node = inflight->node;
        follower->redirected_ms = inflight->redirected_ms;
        take_back_one(link, follower, bytes, delay_us);
    }
    kw_free_list_give(&link->worker->inflight_entries, inflight);
}

void kw_order_ran(const struct kw_inflight *inflight)
{
    for (const struct kw_inflight *each = inflight->followers; each; each = each->next)
        kw_order_ran(each);
    const struct kw_client *client = inflight->client;
    for (struct kw_inflight *earlier = client ? client->order.backlog.first : NULL;
         earlier && earlier->stamp < inflight->stamp; earlier = earlier->next)
        if ((earlier->flags & (KW_INFLIGHT_REDIRECTED | KW_INFLIGHT_ASKED)) ==
                KW_INFLIGHT_REDIRECTED &&
            earlier->slot == inflight->slot && (earlier->flags | inflight->flags) & KW_SEND_WRITES)
            earlier->flags |= KW_INFLIGHT_OVERTAKEN;
}

static bool can_leave(const struct kw_link *link, const struct kw_inflight *inflight)
{
    const struct kw_worker *worker = link->worker;
    const struct kw_client *client = inflight->client;
    if (inflight->followers || inflight->flags & KW_INFLIGHT_PINNED || worker->stopping ||
        (client && client->order.stuck_on == link->batch))
        return false;
    if (link->ex_primary && inflight->flags & KW_INFLIGHT_FIXED)
        return false;
    return link->established ||
           kw_now_ms(worker) - inflight->began_ms < worker->config->backend.connect_timeout;
}

static void mark_stuck(const struct kw_link *link, const struct kw_inflight *inflight)
{
    if (inflight->client)
        inflight->client->order.stuck_on = link->batch;
    for (const struct kw_inflight *each = inflight->followers; each; each = each->next)
        each->client->order.stuck_on = link->batch;
}

static void move_elsewhere(struct kw_link *link, struct kw_inflight *inflight, const char *bytes)
{
    struct kw_worker *worker = link->worker;
    if (!link->established)
        inflight->flags |= KW_INFLIGHT_UNCONNECTED;
    if (inflight->waiter) {
        if (!(inflight->flags & KW_INFLIGHT_FIXED)) {
            inflight->node = NULL;
            inflight->flags &= ~(uint32_t)KW_SEND_ASKING;
        }
        take_back_one(link, inflight, bytes, 0);
        return;
    }
    /* A run cannot wait in a backlog, and need not: it comes before all else of its client's. */
    struct kw_client *client = inflight->client;
    kw_inflight_uncount(inflight);
    put(worker,
        client->state >= KW_CLIENT_LOST
            ? NULL
            : kw_pool_link(link->pool, worker->backend->primary, client->order.group),
        inflight, bytes);
}

void kw_order_move_unsent(struct kw_link *link)
{
    struct kw_inflight **at = &link->first, *last = NULL;
    bool sent = true;
    for (struct kw_inflight *each = link->first; each; each = each->next) {
        sent = sent && each != link->unsent;
        if (sent || !can_leave(link, each))
            mark_stuck(link, each);
        if (sent)
            at = &(last = each)->next;
    }
    /* Detached first, because a waiter may be called while they move. */
    struct kw_inflight *unsent = *at;
    KW_SCOPED_BUF(batch);
    kw_buf_add(&batch, kw_str_skip(kw_buf_str(&link->out), link->sealed));
    if (!unsent || batch.failed)
        return;
    struct kw_inflight *leaving = NULL, **leaving_end = &leaving;
    size_t offset = 0;
    link->out.tail = link->out.head + link->sealed;
    link->unsent = NULL;
    kw_link_end_run(link);
    for (struct kw_inflight *each = unsent; each; each = each->next) {
        if (can_leave(link, each)) {
            each->offset = offset;
            leaving_end = &(*leaving_end = each)->next;
        } else {
            kw_buf_add(&link->out, (struct kw_str){batch.data + offset, each->bytes});
            at = &(*at = last = each)->next;
            link->unsent = link->unsent ? link->unsent : each;
        }
        offset += each->bytes;
    }
    *at = *leaving_end = NULL;
    link->last = last;
    link->batch = ++link->worker->backend->stamp;
    for (struct kw_inflight *each = leaving, *next; each; each = next) {
        next = each->next;
        move_elsewhere(link, each, batch.data + each->offset);
    }
}

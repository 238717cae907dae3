/* Opening and closing a link. */
#include "proxy/clients/replies.h"
#include "proxy/cluster/topology.h"
#include "proxy/net/dial.h"
#include "proxy/upstream/exchange.h"
#include "proxy/upstream/link_life.h"
#include "proxy/upstream/order.h"
#include "proxy/upstream/spares.h"
#include "proxy/upstream/vetting.h"

#include <utlist.h>

enum {
    REDIAL_US = 50 * 1000
};

static void on_socket(void *context, bool readable, bool writable)
{
    struct kw_link *link = context;
    if (KW_UNLIKELY(writable))
        kw_tasks_add(&link->worker->link_writes, &link->write);
    if (KW_LIKELY(readable))
        kw_link_read(link);
}

static void on_dialled(void *context, struct kw_socket *socket, const char *reason)
{
    struct kw_link *link = context;
    link->dial = NULL;
    if (!socket) {
        link->node->stranger = false;
        kw_link_lose(link, reason);
        return;
    }
    link->socket = socket;
    socket->ready = on_socket;
    socket->context = link;
    kw_socket_want(socket, true, false);
    link->progress_ms = kw_now_ms(link->worker);
    link->state = link->lane ? KW_LINK_GREETING : KW_LINK_READY;
    link->established = !link->lane;
    if (link->lane)
        kw_link_write_greeting(link, NULL);
    kw_tasks_add(&link->worker->link_writes, &link->write);
}

static void dial(struct kw_task *task)
{
    struct kw_link *link = KW_CONTAINER(task, struct kw_link, timer);
    link->dial =
        kw_dial_start(link->worker, &link->node->address, link->node->attempts++, on_dialled, link);
}

struct kw_link *kw_link_new(struct kw_worker *worker, struct kw_lane *lane, struct kw_node *node)
{
    struct kw_link *link = worker->stopping ? NULL : malloc(sizeof *link);
    if (!link)
        return NULL;
    *link = (struct kw_link){.worker = worker,
                             .lane = lane,
                             .node = node,
                             .batch = ++worker->backend.stamp,
                             .opened_ms = kw_now_ms(worker),
                             .progress_ms = kw_now_ms(worker),
                             .write.run = kw_link_write,
                             .timer.run = dial};
    DL_APPEND(worker->backend.links, link);
    KW_METRIC(worker, links)++;
    dial(&link->timer);
    return link;
}

void kw_link_own(struct kw_link *link, const struct kw_link_owner *owner, void *context)
{
    link->use = KW_LINK_OWNED;
    link->owner = owner;
    link->context = context;
    if (link->lane)
        kw_lane_ref(link->lane);
}

struct kw_link *kw_link_open(struct kw_lane *lane, struct kw_node *node,
                             const struct kw_link_owner *owner, void *context)
{
    struct kw_link *link = lane ? kw_link_new(lane->worker, lane, node) : NULL;
    if (link)
        kw_link_own(link, owner, context);
    return link;
}

void kw_link_retune(struct kw_link *link, struct kw_lane *lane)
{
    const struct kw_lane *from = link->lane;
    link->lane = lane;
    if (from == lane || link->state == KW_LINK_CONNECTING)
        return;
    kw_link_write_greeting(link, from);
    link->state = KW_LINK_GREETING;
    link->progress_ms = kw_now_ms(link->worker);
    kw_tasks_add(&link->worker->link_writes, &link->write);
}

void kw_link_relabel(struct kw_link *link, struct kw_lane *lane)
{
    kw_lane_ref(lane);
    kw_lane_unref(link->lane);
    link->lane = lane;
}

void kw_link_disuse(struct kw_link *link)
{
    struct kw_lane *lane = link->lane;
    if (link->use == KW_LINK_SHARED)
        lane->links[kw_lane_place(link->node, link->track)] = NULL;
    else if (link->use == KW_LINK_RETIRED)
        link->worker->backend.retired--;
    else if (link->use == KW_LINK_SPARE)
        DL_DELETE2(lane->login->spares, link, prev_peer, next_peer);
    else if (link->use == KW_LINK_OWNED && lane)
        kw_lane_unref(lane);
    link->owner = NULL;
}

static void hang_up(struct kw_link *link)
{
    kw_vetting_cancel(link);
    kw_dial_cancel(link->dial);
    kw_socket_close(link->socket);
    link->dial = NULL;
    link->socket = NULL;
    kw_task_cancel(&link->write);
    kw_task_cancel(&link->timer);
}

static void release(struct kw_task *task)
{
    struct kw_link *link = KW_CONTAINER(task, struct kw_link, timer);
    kw_buf_free(&link->out);
    kw_buf_free(&link->in);
    kw_buf_free(&link->gathered);
    kw_buf_free(&link->greeting);
    kw_buf_free(&link->hello);
    free(link);
}

static void shut_down(struct kw_link *link)
{
    struct kw_worker *worker = link->worker;
    kw_tasks_run(&link->before_send);
    hang_up(link);
    kw_link_disuse(link);
    link->state = KW_LINK_CLOSED;
    kw_link_end_run(link);
    worker->backend.holding = worker->backend.latest = NULL;
    DL_DELETE(worker->backend.links, link);
    KW_METRIC(worker, links)--;
    link->timer.run = release;
    kw_tasks_add(&worker->frees, &link->timer);
}

static void fail_exchanges(struct kw_link *link, struct kw_str unsent_error)
{
    struct kw_worker *worker = link->worker;
    if (link->relaying || link->fate == KW_REPLY_PASSED) /* no error can follow half a reply */
        kw_client_cut(link->first->client);
    for (bool sent = true; link->first;) {
        struct kw_exchange *exchange = link->first;
        sent = sent && exchange != link->unsent;
        link->first = exchange->next;
        if (sent)
            KW_METRIC(worker, uncertain) += exchange->replies;
        else
            KW_METRIC(worker, unreachable) += exchange->replies;
        kw_exchange_land(exchange);
        kw_exchange_finish(worker, exchange, sent ? KW_REPLY_UNCERTAIN : unsent_error);
    }
    link->unsent = NULL;
}

void kw_link_close(struct kw_link *link)
{
    if (link->state == KW_LINK_CLOSED)
        return;
    shut_down(link);
    fail_exchanges(link, KW_REPLY_UNREACHABLE);
}

static void tell_owner_and_shut_down(struct kw_link *link)
{
    const struct kw_link_owner *owner = link->owner;
    shut_down(link);
    if (owner && owner->lost)
        owner->lost(link);
}

void kw_link_refuse(struct kw_link *link, struct kw_str error)
{
    tell_owner_and_shut_down(link);
    fail_exchanges(link, error);
}

static bool worth_redialling(const struct kw_link *link)
{
    const struct kw_worker *worker = link->worker;
    return link->first && !link->established && !link->deposed && !worker->stopping &&
           kw_now_ms(worker) - link->first->began_ms < worker->config->backend.connect_timeout;
}

static void redial(struct kw_link *link)
{
    hang_up(link);
    kw_buf_free(&link->greeting);
    kw_buf_free(&link->hello);
    kw_buf_clear(&link->in);
    link->scanner = link->rest = (struct kw_scanner){0};
    link->marked = false;
    link->scanned = link->greeting_replies = 0;
    link->state = KW_LINK_CONNECTING;
    kw_task_after(link->worker, &link->timer, REDIAL_US);
}

/* As Redis's `timeout` does. That says nothing of the node while other links to it live. */
static bool was_closed_as_idle(const struct kw_link *link)
{
    if (kw_link_awaits(link) || link->socket->reason)
        return false;
    for (const struct kw_link *other = link->worker->backend.links; other; other = other->next)
        if (other != link && other->node == link->node && other->established)
            return true;
    return false;
}

void kw_link_lose(struct kw_link *link, const char *reason)
{
    struct kw_worker *worker = link->worker;
    struct kw_lane *lane = link->lane;
    if (link->state == KW_LINK_CLOSED)
        return;
    bool expected = !reason || link->half_closing;
    if (!expected && (!link->established || kw_link_awaits(link)))
        kw_backend_trouble(worker, link->node, reason); /* which may end this link */
    if (link->state == KW_LINK_CLOSED)
        return;
    if (!expected && worth_redialling(link)) {
        redial(link);
        return;
    }
    bool broke = !expected && link->established && lane;
    KW_METRIC(worker, links_lost) += broke;
    if (!expected && link->established && !was_closed_as_idle(link)) {
        kw_clients_doubt(worker, link->node);
        kw_topology_doubt(worker, link->node); /* another server may take its address */
    }
    tell_owner_and_shut_down(link);
    kw_order_rescue(link);
    fail_exchanges(link, link->node->stranger ? KW_REPLY_STRANGER : KW_REPLY_UNREACHABLE);
    if (broke && lane->refs && !lane->login->own)
        kw_spares_warm(lane); /* finds out whether the user still exists */
}

void kw_link_retire(struct kw_link *link)
{
    struct kw_backend *backend = &link->worker->backend;
    kw_tasks_run(&link->before_send);
    kw_link_disuse(link);
    link->use = KW_LINK_RETIRED;
    backend->retired++;
    backend->epoch++;
    kw_order_rescue(link);
    if (!link->first)
        kw_link_close(link);
}

/* Opening and closing a link. */
#include "proxy/conn/clients/replies.h"
#include "proxy/conn/cluster/topology.h"
#include "proxy/conn/links/inflight.h"
#include "proxy/conn/links/link_life.h"
#include "proxy/conn/links/member_check.h"
#include "proxy/conn/links/order.h"
#include "proxy/runtime/dial.h"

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
        link->node->foreign = false;
        kw_link_lose(link, reason);
        return;
    }
    link->socket = socket;
    socket->ready = on_socket;
    socket->context = link;
    kw_socket_want(socket, true, false);
    link->established = !link->pool;
    kw_link_greet(link, NULL);
}

static void dial(struct kw_task *task)
{
    struct kw_link *link = KW_CONTAINER(task, struct kw_link, timer);
    link->dial =
        kw_dial_start(link->worker, &link->node->address, link->node->attempts++, on_dialled, link);
}

struct kw_link *kw_link_new(struct kw_worker *worker, struct kw_pool *pool, struct kw_node *node)
{
    struct kw_link *link = worker->stopping ? NULL : malloc(sizeof *link);
    if (!link)
        return NULL;
    *link = (struct kw_link){.worker = worker,
                             .pool = pool,
                             .node = node,
                             .batch = ++worker->backend->stamp,
                             .opened_ms = kw_now_ms(worker),
                             .progress_ms = kw_now_ms(worker),
                             .write.run = kw_link_write,
                             .timer.run = dial};
    DL_APPEND(worker->backend->links, link);
    KW_METRIC(worker, links)++;
    dial(&link->timer);
    return link;
}

void kw_link_own(struct kw_link *link, const struct kw_link_owner *owner, void *context)
{
    assert(!link->owner);
    link->use = KW_LINK_OWNED;
    link->owner = owner;
    link->context = context;
    if (link->pool)
        kw_pool_ref(link->pool);
}

struct kw_link *kw_link_open(struct kw_pool *pool, struct kw_node *node,
                             const struct kw_link_owner *owner, void *context)
{
    struct kw_link *link = pool ? kw_link_new(pool->worker, pool, node) : NULL;
    if (link)
        kw_link_own(link, owner, context);
    return link;
}

void kw_link_note_pool(struct kw_link *link, struct kw_pool *pool)
{
    kw_pool_ref(pool);
    kw_pool_unref(link->pool);
    link->pool = pool;
}

void kw_link_detach(struct kw_link *link)
{
    struct kw_pool *pool = link->pool;
    assert(link->use != KW_LINK_SHARED ||
           pool->links[kw_pool_index(link->node, link->group)] == link);
    if (link->use == KW_LINK_SHARED)
        pool->links[kw_pool_index(link->node, link->group)] = NULL;
    else if (link->use == KW_LINK_RETIRED)
        link->worker->backend->retired--;
    else if (link->use == KW_LINK_SPARE)
        DL_DELETE2(pool->login->spares, link, prev_peer, next_peer);
    else if (link->use == KW_LINK_OWNED && pool)
        kw_pool_unref(pool);
    link->owner = NULL;
}

static void hang_up(struct kw_link *link)
{
    kw_member_check_cancel(link);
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
    assert(!link->first && !link->run_client);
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
    const struct kw_link_owner *owner = link->owner;
    assert(link->state != KW_LINK_CLOSED);
    kw_tasks_run(&link->before_send);
    hang_up(link);
    kw_link_detach(link);
    link->state = KW_LINK_CLOSED;
    kw_link_end_run(link);
    worker->backend->holding = worker->backend->latest = NULL;
    DL_DELETE(worker->backend->links, link);
    KW_METRIC(worker, links)--;
    link->timer.run = release;
    kw_tasks_add(&worker->frees, &link->timer);
    if (owner && owner->lost)
        owner->lost(link);
}

static void fail_inflight_entries(struct kw_link *link, struct kw_str unsent_error)
{
    struct kw_worker *worker = link->worker;
    if (link->relaying || link->handling == KW_REPLY_PASSED) /* no error can follow half a reply */
        kw_client_cut(link->first->client);
    for (bool sent = true; link->first;) {
        struct kw_inflight *inflight = link->first;
        sent = sent && inflight != link->unsent;
        link->first = inflight->next;
        if (sent)
            KW_METRIC(worker, uncertain) += inflight->replies;
        else
            KW_METRIC(worker, unreachable) += inflight->replies;
        kw_inflight_uncount(inflight);
        kw_inflight_finish(worker, inflight, sent ? KW_REPLY_UNCERTAIN : unsent_error);
    }
    link->unsent = NULL;
}

void kw_link_close(struct kw_link *link)
{
    link->owner = NULL;
    if (link->state != KW_LINK_CLOSED)
        kw_link_refuse(link, KW_REPLY_UNREACHABLE);
}

void kw_link_clear(struct kw_link **variable)
{
    struct kw_link *link = *variable;
    *variable = NULL;
    if (link)
        kw_link_close(link);
}

static void forget(struct kw_link *link)
{
    *(struct kw_link **)link->context = NULL;
}

const struct kw_link_owner kw_link_variable = {.lost = forget};

void kw_link_refuse(struct kw_link *link, struct kw_str error)
{
    shut_down(link);
    fail_inflight_entries(link, error);
}

static bool worth_redialling(const struct kw_link *link)
{
    const struct kw_worker *worker = link->worker;
    return link->first && !link->established && !link->ex_primary && !worker->stopping &&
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

bool kw_node_has_link(const struct kw_node *node, const struct kw_link *except)
{
    for (const struct kw_link *link = node->worker->backend->links; link; link = link->next)
        if (link != except && link->node == node && link->established)
            return true;
    return false;
}

/* As Redis's `timeout` does. That says nothing of the node while other links to it live. */
static bool was_closed_as_idle(const struct kw_link *link)
{
    return !kw_link_awaits(link) && !link->socket->reason && kw_node_has_link(link->node, link);
}

void kw_link_lose(struct kw_link *link, const char *reason)
{
    struct kw_worker *worker = link->worker;
    struct kw_pool *pool = link->pool;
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
    bool broke = !expected && link->established && pool;
    KW_METRIC(worker, links_lost) += broke;
    if (!expected && link->established && !was_closed_as_idle(link)) {
        kw_clients_doubt_writes(worker, link->node);
        kw_topology_doubt(worker, link->node); /* another server may take its address */
    }
    shut_down(link);
    kw_order_move_unsent(link);
    fail_inflight_entries(link, link->node->foreign ? KW_REPLY_NOT_A_MEMBER : KW_REPLY_UNREACHABLE);
    if (broke && pool->refs && !pool->login->own)
        kw_spares_warm(pool); /* finds out whether the user still exists */
}

void kw_link_retire(struct kw_link *link)
{
    struct kw_backend *backend = link->worker->backend;
    kw_tasks_run(&link->before_send);
    kw_link_detach(link);
    link->use = KW_LINK_RETIRED;
    backend->retired++;
    backend->epoch++;
    kw_order_move_unsent(link);
    if (!link->first)
        kw_link_close(link);
}

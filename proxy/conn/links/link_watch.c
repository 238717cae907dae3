/* Looks over all of a worker's links: for silence, and for nodes that have lost their role. */
#include "proxy/conn/clients/replies.h"
#include "proxy/conn/cluster/topology.h"
#include "proxy/conn/links/inflight.h"
#include "proxy/conn/links/link_life.h"

enum {
    EX_PRIMARY_SILENCE_MS = 500,
    SUSPECT_SILENCE_MS = 200,
    IDLE_MS = 1000,
    IDLE_LENT_MS = 10 * 1000,
    KEPT_SHARED = 256 * 1024,
    KEPT_OTHER = 1024
};

/* Ending one link can end any other, so walk by a mark rather than by a saved pointer. */
static void for_each_link(struct kw_worker *worker, void (*visit)(struct kw_link *, void *),
                          void *context)
{
    uint64_t mark = ++worker->backend->stamp;
    for (struct kw_link *link = worker->backend->links; link;) {
        if (link->visited < mark) {
            link->visited = mark;
            visit(link, context);
        }
        link = link->state == KW_LINK_CLOSED ? worker->backend->links : link->next;
    }
}

/* Reads first: after a pause of the proxy's own, the reply may be there already. */
static bool silent_for(struct kw_link *link, uint64_t ms)
{
    if (kw_now_ms(link->worker) - link->progress_ms < ms)
        return false;
    kw_link_read(link);
    return link->state != KW_LINK_CLOSED && link->state != KW_LINK_CONNECTING &&
           kw_now_ms(link->worker) - link->progress_ms >= ms;
}

static void trim(struct kw_link *link)
{
    bool idle = kw_now_ms(link->worker) - link->progress_ms >= IDLE_MS;
    size_t keep = link->use == KW_LINK_SHARED && !idle ? KEPT_SHARED : KEPT_OTHER;
    if (idle || link->worker->ticks % KW_TICKS_A_SECOND == 0) {
        kw_buf_trim(&link->out, keep);
        kw_buf_trim(&link->in, keep);
        kw_buf_trim(&link->gathered, keep);
    }
}

static void check(struct kw_link *link, KW_UNUSED void *context)
{
    struct kw_worker *worker = link->worker;
    const struct kw_backend_config *config = &worker->config->backend;
    uint64_t now = kw_now_ms(worker);
    if (link->state == KW_LINK_CONNECTING) {
        if (now - (link->first ? link->first->began_ms : link->opened_ms) >=
            config->connect_timeout)
            kw_link_lose(link, link->node->down ? NULL : "connecting timed out");
        else if (now - link->opened_ms >= SUSPECT_SILENCE_MS)
            kw_topology_doubt(worker, link->node);
        return;
    }
    trim(link);
    if (link->paused_for)
        return;
    if (link->use == KW_LINK_SHARED && link->group >= KW_GROUP_LENT && !link->first &&
        now - link->progress_ms >= IDLE_LENT_MS) {
        kw_link_close(link);
        return;
    }
    bool waiting = link->state == KW_LINK_GREETING || (kw_link_awaits(link) && !link->blocking);
    if (link->ex_primary && silent_for(link, EX_PRIMARY_SILENCE_MS))
        kw_link_lose(link, NULL);
    else if (!waiting || link->state == KW_LINK_CLOSED || link->state == KW_LINK_CONNECTING)
        return;
    else if (config->timeout && silent_for(link, config->timeout))
        kw_link_lose(link, "no reply came within the timeout");
    else if (link->state == KW_LINK_READY && link->unsent && kw_link_is_stalled(link))
        kw_link_retire(link);
    else if (now - link->progress_ms >= SUSPECT_SILENCE_MS)
        kw_topology_doubt(worker, link->node);
}

void kw_links_tick(struct kw_worker *worker)
{
    for_each_link(worker, check, NULL);
}

static void close_ex_primary(struct kw_link *link, void *node)
{
    if (link->node != node || link->ex_primary)
        return;
    link->ex_primary = link->dirty = true;
    link->progress_ms = kw_now_ms(link->worker);
    if (link->state != KW_LINK_READY || !kw_link_awaits(link))
        kw_link_lose(link, NULL);
    else if (link->use == KW_LINK_SHARED)
        kw_link_retire(link);
}

void kw_links_leave_primary(struct kw_worker *worker, struct kw_node *node)
{
    kw_clients_doubt_writes(worker, node);
    for_each_link(worker, close_ex_primary, node);
}

static void drop(struct kw_link *link, void *node)
{
    if (link->node == node && link->established && link != link->node->check_link)
        kw_link_lose(link, NULL);
}

void kw_links_drop(struct kw_worker *worker, struct kw_node *node)
{
    kw_clients_doubt_writes(worker, node);
    for_each_link(worker, drop, node);
}

static void renew(struct kw_link *link, void *node)
{
    if (link->node != node || link->state != KW_LINK_READY)
        return;
    link->dirty = true;
    if (link->use == KW_LINK_SHARED)
        kw_link_retire(link);
    else if (link->use == KW_LINK_SPARE)
        kw_link_close(link);
}

void kw_links_renew(struct kw_worker *worker, struct kw_node *node)
{
    for_each_link(worker, renew, node);
}

void kw_links_stop(struct kw_worker *worker)
{
    while (worker->backend->links)
        kw_link_refuse(worker->backend->links, KW_REPLY_UNREACHABLE);
}

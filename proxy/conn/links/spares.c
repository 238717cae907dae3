#include "proxy/conn/links/spares.h"

#include "proxy/conn/links/link_life.h"

#include <utlist.h>

enum {
    IDLE_MS = 3000
};

struct kw_link *kw_spares_find(const struct kw_pool *pool, const struct kw_node *node)
{
    struct kw_link *link, *best = NULL;
    DL_FOREACH2 (pool->login->spares, link, next_peer) {
        if (link->node != node || (pool->login->refused && !link->established))
            continue;
        if (link->pool == pool)
            return link;
        if (!best && link->state == KW_LINK_READY && pool->login->refused)
            best = link;
    }
    return best;
}

struct kw_link *kw_spares_take(struct kw_pool *pool, struct kw_node *node)
{
    struct kw_link *link = kw_spares_find(pool, node);
    if (!link)
        return kw_link_new(pool->worker, pool, node);
    kw_link_detach(link);
    kw_link_switch_pool(link, pool);
    return link;
}

static void add(struct kw_link *link)
{
    link->use = KW_LINK_SPARE;
    link->group = KW_GROUP_COMMON;
    DL_PREPEND2(link->pool->login->spares, link, prev_peer, next_peer);
}

void kw_spares_give(struct kw_link *link)
{
    if (link->dirty || link->half_closing || link->first || link->state != KW_LINK_READY) {
        kw_link_close(link);
        return;
    }
    kw_link_detach(link);
    add(link);
}

void kw_spares_warm(struct kw_pool *pool)
{
    struct kw_node *node = pool->worker->backend->primary;
    struct kw_link *link =
        kw_spares_find(pool, node) ? NULL : kw_link_new(pool->worker, pool, node);
    if (link)
        add(link);
}

void kw_spares_sweep(struct kw_login *login)
{
    struct kw_link *link, *next;
    DL_FOREACH_SAFE2 (login->spares, link, next, next_peer)
        if (kw_now_ms(login->worker) - link->progress_ms >= IDLE_MS && !login->refused &&
            kw_spares_find(link->pool, link->node) != link)
            kw_link_close(link);
}

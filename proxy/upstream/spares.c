#include "proxy/upstream/spares.h"

#include "proxy/upstream/link_life.h"

#include <utlist.h>

enum {
    IDLE_MS = 3000
};

struct kw_link *kw_spares_find(const struct kw_lane *lane, const struct kw_node *node)
{
    struct kw_link *link, *best = NULL;
    DL_FOREACH2 (lane->login->spares, link, next_peer) {
        if (link->node != node || (lane->login->refused && !link->established))
            continue;
        if (link->lane == lane)
            return link;
        if (!best && link->state == KW_LINK_READY && lane->login->refused)
            best = link;
    }
    return best;
}

struct kw_link *kw_spares_take(struct kw_lane *lane, struct kw_node *node)
{
    struct kw_link *link = kw_spares_find(lane, node);
    if (!link)
        return kw_link_new(lane->worker, lane, node);
    kw_link_disuse(link);
    kw_link_retune(link, lane);
    return link;
}

static void add(struct kw_link *link)
{
    link->use = KW_LINK_SPARE;
    link->track = KW_TRACK_COMMON;
    DL_PREPEND2(link->lane->login->spares, link, prev_peer, next_peer);
}

void kw_spares_give(struct kw_link *link)
{
    if (link->soiled || link->half_closing || link->first || link->state != KW_LINK_READY) {
        kw_link_close(link);
        return;
    }
    kw_link_disuse(link);
    add(link);
}

void kw_spares_warm(struct kw_lane *lane)
{
    struct kw_node *node = lane->worker->backend.primary;
    struct kw_link *link =
        kw_spares_find(lane, node) ? NULL : kw_link_new(lane->worker, lane, node);
    if (link)
        add(link);
}

void kw_spares_sweep(struct kw_login *login)
{
    struct kw_link *link, *next;
    DL_FOREACH_SAFE2 (login->spares, link, next, next_peer)
        if (kw_now_ms(login->worker) - link->progress_ms >= IDLE_MS && !login->refused &&
            kw_spares_find(link->lane, link->node) != link)
            kw_link_close(link);
}

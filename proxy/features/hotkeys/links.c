/* A hot key's private links. They outlast its offloads, so a write costs no new connection. */
#include "proxy/features/hotkeys/hot_key.h"

#include <utlist.h>

enum {
    IDLE_MS = 10000,
    /* Silence for this long sends the waiting reads to the key itself. */
    HUNG_SOURCE_MS = 200,
    HUNG_WATCH_MS = 1000
};

struct kw_hot_link {
    struct kw_hot_key *hot_key;
    struct kw_link *link;
    enum kw_hot_link_use use;
    struct kw_hot_link *next;
};

static bool on_frame(struct kw_link *link, struct kw_str frame)
{
    if (frame.ptr[0] != '>')
        return false;
    /* The link tracks one key, so there is no need to read which. */
    const struct kw_hot_link *entry = link->context;
    struct kw_offload *offload = entry->hot_key->offload;
    if (offload && offload->link == link)
        kw_offload_invalidate(offload);
    return true;
}

static void forget(struct kw_link *link)
{
    struct kw_hot_link *entry = link->context;
    struct kw_hot_key *hot_key = entry->hot_key;
    LL_DELETE(hot_key->links, entry);
    free(entry);
    if (hot_key->offload)
        kw_offload_lose_link(hot_key->offload, link);
}

static const struct kw_link_owner owner = {on_frame, forget};

struct kw_link *kw_hot_link_to(struct kw_hot_key *hot_key, struct kw_node *node,
                               enum kw_hot_link_use use)
{
    struct kw_hot_link *entry;
    LL_FOREACH (hot_key->links, entry)
        if (entry->link->node == node && entry->use == use)
            return entry->link;
    struct kw_pool *pool =
        kw_pool_of_proxy(hot_key->worker, hot_key->info.db, use == KW_HOT_LINK_READ_RESP2 ? 2 : 3);
    if (!pool || !(entry = malloc(sizeof *entry)))
        return NULL;
    *entry = (struct kw_hot_link){hot_key, kw_link_open(pool, node, &owner, entry), use, NULL};
    if (!entry->link) {
        free(entry);
        return NULL;
    }
    LL_PREPEND(hot_key->links, entry);
    return entry->link;
}

static void close_link(struct kw_link *link)
{
    forget(link);
    kw_link_close(link);
}

static bool is_idle_or_hung(const struct kw_hot_link *entry, uint64_t now_ms)
{
    const struct kw_link *link = entry->link;
    if (link->state != KW_LINK_READY)
        return false;
    uint64_t hung_ms = entry->use == KW_HOT_LINK_WATCH ? HUNG_WATCH_MS : HUNG_SOURCE_MS;
    return now_ms > link->progress_ms + (link->first ? hung_ms : IDLE_MS);
}

void kw_hot_links_tick(struct kw_hot_key *hot_key)
{
    /* One at a time, since closing a link runs its waiters. */
    struct kw_hot_link *entry = hot_key->links;
    while (entry && !is_idle_or_hung(entry, kw_now_ms(hot_key->worker)))
        entry = entry->next;
    if (entry)
        close_link(entry->link);
}

void kw_hot_links_close(struct kw_hot_key *hot_key)
{
    while (hot_key->links)
        close_link(hot_key->links->link);
}

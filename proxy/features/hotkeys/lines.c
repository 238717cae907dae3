#include "proxy/features/hotkeys/lines.h"

#include "proxy/features/hotkeys/relief.h"

#include <utlist.h>

enum {
    IDLE_MS = 10000,
    /* Silence for this long sends the waiting reads to the key itself. */
    HUNG_SOURCE_MS = 200,
    HUNG_WATCH_MS = 1000
};

struct kw_line {
    struct kw_relief *relief;
    struct kw_link *link;
    enum kw_line_use use;
    struct kw_line *next;
};

static bool on_frame(struct kw_link *link, struct kw_str frame)
{
    if (frame.ptr[0] != '>')
        return false;
    /* The link tracks one key, so there is no need to read which. */
    const struct kw_line *line = link->context;
    struct kw_standin *standin = line->relief->standin;
    if (standin && standin->link == link)
        kw_standin_invalidate(standin);
    return true;
}

static void forget(struct kw_link *link)
{
    struct kw_line *line = link->context;
    struct kw_relief *relief = line->relief;
    LL_DELETE(relief->lines, line);
    free(line);
    if (relief->standin)
        kw_standin_lose_link(relief->standin, link);
}

static const struct kw_link_owner owner = {on_frame, forget};

struct kw_link *kw_line_to(struct kw_relief *relief, struct kw_node *node, enum kw_line_use use)
{
    struct kw_line *line;
    LL_FOREACH (relief->lines, line)
        if (line->link->node == node && line->use == use)
            return line->link;
    struct kw_pool *pool =
        kw_pool_of_proxy(relief->worker, relief->subject.db, use == KW_LINE_READ_RESP2 ? 2 : 3);
    if (!pool || !(line = malloc(sizeof *line)))
        return NULL;
    *line = (struct kw_line){relief, kw_link_open(pool, node, &owner, line), use, NULL};
    if (!line->link) {
        free(line);
        return NULL;
    }
    LL_PREPEND(relief->lines, line);
    return line->link;
}

static void close_link(struct kw_link *link)
{
    forget(link);
    kw_link_close(link);
}

static bool is_spent(const struct kw_line *line, uint64_t now_ms)
{
    const struct kw_link *link = line->link;
    if (link->state != KW_LINK_READY)
        return false;
    uint64_t hung_ms = line->use == KW_LINE_WATCH ? HUNG_WATCH_MS : HUNG_SOURCE_MS;
    return now_ms > link->progress_ms + (link->first ? hung_ms : IDLE_MS);
}

void kw_lines_tick(struct kw_relief *relief)
{
    /* One at a time, since closing a link runs its waiters. */
    struct kw_line *line = relief->lines;
    while (line && !is_spent(line, kw_now_ms(relief->worker)))
        line = line->next;
    if (line)
        close_link(line->link);
}

void kw_lines_close(struct kw_relief *relief)
{
    while (relief->lines)
        close_link(relief->lines->link);
}

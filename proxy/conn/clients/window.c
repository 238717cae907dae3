#include "proxy/conn/clients/window.h"

#include <strings.h>

enum {
    MOST_WINDOW = 2048,
    GROWTH = 4,
    ROUND_REPLY_BYTES = 4 * 1024 * 1024
};

/* Even on borrowed links, replies that a client does not read take Redis's memory. */
static void fit_to_replies(struct kw_send_window *window, bool cut_short)
{
    if (KW_UNLIKELY(window->reply_bytes > ROUND_REPLY_BYTES)) {
        size_t fitting = ROUND_REPLY_BYTES / KW_MAX(window->reply_bytes / window->commands, 1UL);
        window->size = (uint32_t)KW_MAX(KW_MIN(fitting, window->size), (size_t)KW_LEAST_WINDOW);
    } else if (cut_short && window->reply_bytes <= ROUND_REPLY_BYTES / GROWTH) {
        window->size = KW_MIN(window->size * GROWTH, (uint32_t)MOST_WINDOW);
    }
}

static void borrow_group(struct kw_client *client)
{
    uint32_t *lent = &client->worker->backend->lent_groups;
    int first_free = ffs((int)(~*lent & ~0U << KW_GROUP_LENT));
    /* After a change of password, no new link could log in. */
    if (!client->window.group && first_free && !client->pool->login->refused) {
        client->window.group = (uint8_t)(first_free - 1);
        *lent |= 1U << client->window.group;
    }
}

static void return_group(struct kw_client *client)
{
    client->worker->backend->lent_groups &= ~(1U << client->window.group);
    client->window.group = 0;
    client->window.group_refused = false;
}

void kw_send_window_renew(struct kw_client *client, size_t waiting, bool waited)
{
    struct kw_send_window *window = &client->window;
    if (!window->commands || !waiting)
        return;
    bool cut_short = waited && window->commands >= window->limit;
    bool was_deep = cut_short || window->commands > KW_COMMON_WINDOW;
    fit_to_replies(window, cut_short);
    if (KW_UNLIKELY(was_deep) && window->size > KW_COMMON_WINDOW &&
        (window->group || waiting * window->commands > KW_COMMON_WINDOW * window->bytes))
        borrow_group(client);
    else if (KW_UNLIKELY(window->group))
        return_group(client);
    window->limit = window->group && !window->group_refused
                        ? window->size
                        : KW_MIN(window->size, (uint32_t)KW_COMMON_WINDOW);
    window->commands = 0;
    window->bytes = window->reply_bytes = 0;
}

void kw_send_window_reset(struct kw_client *client)
{
    uint32_t size = KW_MIN(client->window.size, (uint32_t)KW_COMMON_WINDOW);
    return_group(client);
    client->window = (struct kw_send_window){.size = size, .limit = size};
}

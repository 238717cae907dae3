/* Stops reading a link for a client that does not read. */
#include "proxy/conn/clients/replies.h"
#include "proxy/conn/links/inflight.h"
#include "proxy/conn/links/link_life.h"
#include "proxy/runtime/socket.h"

enum {
    /* Redis does those reads twice, so a client that is only a little behind is spared it. */
    REPLAY_FROM = 2 * KW_OUTPUT_PAUSE
};

/* All that a borrowed link carries is for the borrower, even the proxy's own commands. */
static bool serves_only(const struct kw_link *link, const struct kw_client *client,
                        const struct kw_inflight *end)
{
    if (link->group >= KW_GROUP_LENT)
        return true;
    for (const struct kw_inflight *each = link->first; each != end; each = each->next) {
        if (kw_inflight_client(each) != client)
            return false;
        for (const struct kw_inflight *sharer = each->followers; sharer; sharer = sharer->next)
            if (sharer->client != client)
                return false;
    }
    return true;
}

void kw_link_pause(struct kw_link *link, struct kw_client *client)
{
    if (link->use == KW_LINK_SHARED && kw_link_awaits(link) &&
        serves_only(link, client, link->unsent))
        kw_link_retire(link);
    if (link->state != KW_LINK_READY)
        return;
    kw_link_schedule(link);
    if (!kw_link_awaits(link))
        return;
    if (link->use == KW_LINK_SHARED || !serves_only(link, client, NULL)) {
        if (kw_buf_len(&client->out) >= REPLAY_FROM)
            kw_link_replay_reads(link);
        return;
    }
    link->paused_for = client;
    client->pauses_links = true;
    kw_socket_want(link->socket, false, link->socket->wants_write);
}

void kw_links_unpause(struct kw_client *client)
{
    client->pauses_links = false;
    if (client->order.backlog.first)
        kw_task_defer(client->worker, &client->order.send_backlog);
    for (struct kw_link *link = client->worker->backend->links; link; link = link->next) {
        if (link->paused_for == client) {
            link->paused_for = NULL;
            link->progress_ms = kw_now_ms(link->worker);
            kw_socket_want(link->socket, true, link->socket->wants_write);
        }
    }
}

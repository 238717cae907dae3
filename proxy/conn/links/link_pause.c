/* Stops reading a link for a client that does not read. */
#include "protocol/write.h"
#include "proxy/conn/clients/replies.h"
#include "proxy/conn/links/link_life.h"
#include "proxy/conn/links/order.h"
#include "proxy/runtime/socket.h"

enum {
    /* Redis does those reads twice, so a client that is only a little behind is spared it. */
    REPLAY_FROM = 2 * KW_OUTPUT_PAUSE
};

static bool only_reads(struct kw_worker *worker, struct kw_str commands)
{
    for (struct kw_frame frame; commands.len; commands = kw_str_skip(commands, frame.size)) {
        struct kw_framer framer = {0};
        if (kw_frame_next(&framer, &worker->arguments, commands, false, &frame) != KW_FRAME_CALL ||
            !(kw_command_find(frame.call.argv, frame.call.argc)->flags & KW_READS))
            return false;
    }
    return true;
}

static bool can_repeat(const struct kw_inflight *inflight, struct kw_str commands)
{
    return !inflight->node && !(inflight->flags & KW_INFLIGHT_PINNED) &&
           (!inflight->waiter || inflight->commands == 1) &&
           only_reads(inflight->client->worker, commands);
}

static bool can_repeat_all(const struct kw_link *link, const struct kw_client *client)
{
    struct kw_str rest = kw_str_skip(kw_buf_str(&link->out), kw_inflight_span(link->first));
    for (const struct kw_inflight *each = link->first->next; each; each = each->next) {
        for (const struct kw_inflight *sharer = each->followers; sharer; sharer = sharer->next)
            if (sharer->client == client)
                return false;
        if (each->client == client && !can_repeat(each, (struct kw_str){rest.ptr, each->bytes}))
            return false;
        rest = kw_str_skip(rest, kw_inflight_span(each));
    }
    return true;
}

/* Leaves the first in-flight entry with only the command whose reply is arriving. */
static bool cut_first_run(struct kw_link *link)
{
    struct kw_inflight *run = link->first;
    if (run->waiter || run->proof || run->replies == 1)
        return true;
    size_t size = kw_link_next_in_run(link, run->replies).len;
    struct kw_inflight *rest =
        kw_inflight_new(link->worker, run->client, NULL, run->bytes - size, run->replies - 1);
    if (!rest)
        return false;
    kw_inflight_count(rest);
    rest->stamp = run->stamp;
    rest->next = run->next;
    run->next = rest;
    run->bytes = size;
    run->commands = run->replies = 1;
    link->last = link->last == run ? rest : link->last;
    return true;
}

static void repeat(struct kw_link *link, const struct kw_inflight *inflight, struct kw_str command,
                   struct kw_waiter *waiter)
{
    struct kw_inflight *again =
        kw_inflight_new(link->worker, inflight->client, waiter, command.len, 1);
    if (!again) {
        kw_waiter_done(waiter, KW_REPLY_NO_MEMORY);
        return;
    }
    again->stamp = inflight->stamp;
    again->slot = inflight->slot;
    again->flags = inflight->flags | KW_INFLIGHT_REPLAYED;
    kw_inflight_count(again);
    kw_order_take_back(link, again, command.ptr, 0);
}

static void replay_later(struct kw_link *link, struct kw_inflight *inflight, struct kw_str commands,
                         struct kw_waiter **latest_slot)
{
    while (commands.len) {
        if (!inflight->waiter)
            *latest_slot = kw_client_reply_slot_direct(inflight->client, *latest_slot);
        repeat(link, inflight, kw_value_next(&commands).raw,
               inflight->waiter ? inflight->waiter : *latest_slot);
    }
    kw_inflight_uncount(inflight);
    inflight->client = NULL;
    inflight->waiter = &kw_ignore;
    inflight->flags = KW_INFLIGHT_PINNED | (inflight->flags & KW_SEND_UNTRUSTED);
}

/* A link cannot pause for one client while others are behind it. But if all that the client still
 * has there is reads, their replies can be thrown away and asked for again when it reads.
 * So this moves them, but for the one being answered, to the backlog of the first client. */
static void replay_reads(struct kw_link *link)
{
    struct kw_client *client = link->first->client;
    if (!client || !kw_client_is_plain(client) || client->state != KW_CLIENT_OPEN ||
        !cut_first_run(link) || !can_repeat_all(link, client))
        return;
    kw_link_end_run(link);
    struct kw_waiter *latest_slot = NULL;
    struct kw_str rest = kw_str_skip(kw_buf_str(&link->out), kw_inflight_span(link->first));
    for (struct kw_inflight *each = link->first->next; each; each = each->next) {
        if (each->client == client)
            replay_later(link, each, (struct kw_str){rest.ptr, each->bytes}, &latest_slot);
        rest = kw_str_skip(rest, kw_inflight_span(each));
    }
}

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
            replay_reads(link);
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

/* A link cannot pause for one client while others are behind it. But if all that the client still
 * has there is reads, their replies can be thrown away and asked for again when it reads. */
#include "protocol/write.h"
#include "proxy/clients/replies.h"
#include "proxy/upstream/link_life.h"
#include "proxy/upstream/order.h"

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

static bool can_repeat(const struct kw_exchange *exchange, struct kw_str commands)
{
    return !exchange->node && !(exchange->flags & KW_EXCHANGE_PINNED) &&
           (!exchange->waiter || exchange->commands == 1) &&
           only_reads(exchange->client->worker, commands);
}

static bool can_repeat_all(const struct kw_link *link, const struct kw_client *client)
{
    struct kw_str rest = kw_str_skip(kw_buf_str(&link->out), kw_exchange_span(link->first));
    for (const struct kw_exchange *each = link->first->next; each; each = each->next) {
        for (const struct kw_exchange *sharer = each->followers; sharer; sharer = sharer->next)
            if (sharer->client == client)
                return false;
        if (each->client == client && !can_repeat(each, (struct kw_str){rest.ptr, each->bytes}))
            return false;
        rest = kw_str_skip(rest, kw_exchange_span(each));
    }
    return true;
}

/* Leaves the first exchange with only the command whose reply is arriving. */
static bool cut_first_run(struct kw_link *link)
{
    struct kw_exchange *run = link->first;
    if (run->waiter || run->proof || run->replies == 1)
        return true;
    size_t size = kw_link_next_in_run(link, run->replies).len;
    struct kw_exchange *rest =
        kw_exchange_new(link->worker, run->client, NULL, run->bytes - size, run->replies - 1);
    if (!rest)
        return false;
    kw_exchange_depart(rest);
    rest->stamp = run->stamp;
    rest->next = run->next;
    run->next = rest;
    run->bytes = size;
    run->commands = run->replies = 1;
    link->last = link->last == run ? rest : link->last;
    return true;
}

static void repeat(struct kw_link *link, const struct kw_exchange *exchange, struct kw_str command,
                   struct kw_waiter *waiter)
{
    struct kw_exchange *again =
        kw_exchange_new(link->worker, exchange->client, waiter, command.len, 1);
    if (!again) {
        kw_waiter_done(waiter, KW_REPLY_NO_MEMORY);
        return;
    }
    again->stamp = exchange->stamp;
    again->slot = exchange->slot;
    again->flags = exchange->flags | KW_EXCHANGE_PUT_OFF;
    kw_exchange_depart(again);
    kw_order_take_back(link, again, command.ptr, 0);
}

static void put_off(struct kw_link *link, struct kw_exchange *exchange, struct kw_str commands,
                    struct kw_waiter **latest_place)
{
    while (commands.len) {
        if (!exchange->waiter)
            *latest_place = kw_client_place_direct(exchange->client, *latest_place);
        repeat(link, exchange, kw_value_next(&commands).raw,
               exchange->waiter ? exchange->waiter : *latest_place);
    }
    kw_exchange_land(exchange);
    exchange->client = NULL;
    exchange->waiter = &kw_ignore;
    exchange->flags = KW_EXCHANGE_PINNED | (exchange->flags & KW_PARCEL_UNTRUSTED);
}

void kw_link_put_off_reads(struct kw_link *link)
{
    struct kw_client *client = link->first->client;
    if (!client || !kw_client_is_plain(client) || client->lost || client->finishing ||
        !cut_first_run(link) || !can_repeat_all(link, client))
        return;
    kw_link_end_run(link);
    struct kw_waiter *latest_place = NULL;
    struct kw_str rest = kw_str_skip(kw_buf_str(&link->out), kw_exchange_span(link->first));
    for (struct kw_exchange *each = link->first->next; each; each = each->next) {
        if (each->client == client)
            put_off(link, each, (struct kw_str){rest.ptr, each->bytes}, &latest_place);
        rest = kw_str_skip(rest, kw_exchange_span(each));
    }
}

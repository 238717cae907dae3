#include "proxy/conn/clients/replies.h"

#include "protocol/write.h"
#include "proxy/conn/clients/notice.h"
#include "proxy/runtime/socket.h"

#include <utlist.h>

enum {
    /* A piece this large is worth a system call of its own, to save copying it. */
    WRITE_THROUGH = 32 * 1024,
    SHORT_REPLY = 192
};

struct kw_reply_slot {
    struct kw_waiter waiter;
    struct kw_client *client;
    struct kw_reply_slot *next;
    char *reply; /* once it waits for earlier ones: `room`, or an allocation */
    size_t len;
    bool muted;
    char room[SHORT_REPLY];
};

struct kw_gap {
    struct kw_waiter waiter;
    struct kw_client *client;
    struct kw_gap *prev, *next;
    struct kw_buf reply, after;
    bool answered;
};

static size_t send_some(struct kw_client *client, struct kw_str bytes)
{
    ssize_t put = kw_socket_write(client->socket, bytes);
    if (KW_UNLIKELY(put < 0)) { /* its commands still run, as they would on Redis */
        client->drops_replies = true;
        put = (ssize_t)bytes.len;
    }
    KW_METRIC(client->worker, bytes_sent) += (size_t)put;
    kw_socket_want(client->socket, client->socket->wants_read, (size_t)put < bytes.len);
    return (size_t)put;
}

void kw_client_write(struct kw_task *task)
{
    struct kw_client *client = KW_CONTAINER(task, struct kw_client, write);
    kw_buf_take(&client->out, send_some(client, kw_buf_str(&client->out)));
    if (KW_UNLIKELY(client->input.stalled || client->input.at_eof ||
                    client->state != KW_CLIENT_OPEN || client->pauses_links))
        kw_task_defer(client->worker, &client->resume);
}

static bool is_over_limit(struct kw_client *client)
{
    if (KW_LIKELY(kw_buf_len(&client->out) + client->held_bytes <=
                  client->worker->config->proxy.client_output_limit))
        return false;
    kw_client_over_limit(client, "client-output-limit");
    return true;
}

static void emit(struct kw_client *client, struct kw_str bytes)
{
    client->window.reply_bytes += bytes.len;
    if (KW_UNLIKELY(client->drops_replies))
        return;
    if (KW_UNLIKELY(client->gaps)) {
        kw_buf_add(&client->gaps->prev->after, bytes);
        client->held_bytes += bytes.len;
        is_over_limit(client);
        return;
    }
    if (KW_UNLIKELY(bytes.len >= WRITE_THROUGH) && !kw_buf_len(&client->out))
        bytes = kw_str_skip(bytes, send_some(client, bytes));
    if (KW_UNLIKELY(!bytes.len))
        return;
    kw_buf_add(&client->out, bytes);
    if (KW_UNLIKELY(client->out.failed))
        kw_client_close(client);
    else if (!is_over_limit(client) && !client->write.queue && !client->socket->wants_write)
        kw_tasks_add(&client->worker->client_writes, &client->write);
}

static bool closes_client(const struct kw_client *client, struct kw_str reply)
{
    return KW_UNLIKELY(kw_reply_is_error(reply)) && kw_reply_is_loss(reply) &&
           client->worker->config->backend.on_backend_loss == KW_LOSS_CLOSE;
}

static void emit_reply(struct kw_client *client, struct kw_str reply, bool muted)
{
    if (closes_client(client, reply))
        kw_client_cut(client);
    else if (!muted)
        emit(client, reply);
}

static void on_gap_answered(struct kw_waiter *waiter, struct kw_str reply)
{
    struct kw_gap *gap = KW_CONTAINER(waiter, struct kw_gap, waiter), *rest;
    struct kw_client *client = gap->client;
    assert(!gap->answered);
    gap->answered = true;
    kw_buf_add(&gap->reply, reply);
    for (; (gap = rest = client->gaps) && gap->answered; client->gaps = rest) {
        DL_DELETE(rest, gap);
        client->gaps = NULL;
        client->held_bytes -= kw_buf_len(&gap->after);
        client->pending--;
        emit_reply(client, kw_written(&gap->reply), false);
        emit(client, kw_buf_str(&gap->after));
        if (gap->after.failed)
            kw_client_close(client);
        kw_buf_free(&gap->reply);
        kw_buf_free(&gap->after);
        free(gap);
    }
    kw_client_progress(client);
}

struct kw_waiter *kw_notice_take(struct kw_notice *notice)
{
    struct kw_waiter *waiter = *notice->waiter;
    struct kw_gap *gap = waiter ? NULL : malloc(sizeof *gap);
    if (waiter)
        *notice->waiter = &kw_ignore;
    if (gap) {
        *gap = (struct kw_gap){.waiter.done = on_gap_answered, .client = notice->client};
        DL_APPEND(notice->client->gaps, gap);
        notice->client->pending++;
        waiter = &gap->waiter;
    }
    notice->taken = waiter;
    return waiter;
}

static void drop_first_slot(struct kw_client *client)
{
    struct kw_reply_slot *slot = client->reply_slots;
    assert(!client->direct && client->pending);
    if (!(client->reply_slots = slot->next))
        client->last_slot = NULL;
    client->pending--;
    kw_free_list_give(&client->worker->reply_slots, slot);
}

static void emit_kept(struct kw_client *client)
{
    for (struct kw_reply_slot *slot;
         !client->direct && (slot = client->reply_slots) && slot->reply;) {
        client->held_bytes -= slot->len;
        emit_reply(client, (struct kw_str){slot->reply, slot->len}, slot->muted);
        if (slot->reply != slot->room)
            free(slot->reply);
        drop_first_slot(client);
    }
}

static void keep(struct kw_reply_slot *slot, struct kw_str reply)
{
    struct kw_client *client = slot->client;
    if (closes_client(client, reply))
        kw_client_lose(client);
    slot->len = client->drops_replies ? 0 : reply.len;
    if (!(slot->reply = slot->len <= sizeof slot->room ? slot->room : malloc(slot->len))) {
        slot->reply = slot->room;
        slot->len = 0;
        kw_client_close(client);
    }
    if (slot->len)
        memcpy(slot->reply, reply.ptr, slot->len);
    client->held_bytes += slot->len;
    if (!client->drops_replies)
        is_over_limit(client);
}

static void on_slot_answered(struct kw_waiter *waiter, struct kw_str reply)
{
    struct kw_reply_slot *slot = KW_CONTAINER(waiter, struct kw_reply_slot, waiter);
    struct kw_client *client = slot->client;
    assert(!slot->reply);
    if (client->direct || client->reply_slots != slot) {
        keep(slot, reply);
        return;
    }
    emit_reply(client, reply, slot->muted);
    drop_first_slot(client);
    emit_kept(client);
    kw_client_progress(client);
}

static void on_no_slot_answered(struct kw_waiter *waiter, KW_UNUSED struct kw_str reply)
{
    struct kw_client *client = KW_CONTAINER(waiter, struct kw_client, no_slot);
    client->refs--;
    kw_client_progress(client);
}

/* Adds a slot behind `earlier`, or first for NULL. */
static inline struct kw_waiter *insert_slot(struct kw_client *client, struct kw_reply_slot *earlier,
                                            bool muted)
{
    struct kw_reply_slot *slot = kw_free_list_take(&client->worker->reply_slots, sizeof *slot);
    if (KW_UNLIKELY(!slot)) {
        kw_client_close(client);
        client->refs++;
        client->no_slot.done = on_no_slot_answered;
        return &client->no_slot;
    }
    slot->waiter.done = on_slot_answered;
    slot->client = client;
    slot->reply = NULL;
    slot->muted = muted;
    struct kw_reply_slot **link = earlier ? &earlier->next : &client->reply_slots;
    if (!(slot->next = *link))
        client->last_slot = slot;
    *link = slot;
    client->pending++;
    return &slot->waiter;
}

struct kw_waiter *kw_client_reply_slot(struct kw_client *client, struct kw_waiter *to)
{
    return to ? to : insert_slot(client, client->last_slot, client->reply_mode != KW_REPLY_ON);
}

struct kw_waiter *kw_client_reply_slot_direct(struct kw_client *client, struct kw_waiter *earlier)
{
    bool follows = earlier && earlier != &client->no_slot;
    assert(client->direct);
    client->direct--;
    client->pending--;
    return insert_slot(client, follows ? KW_CONTAINER(earlier, struct kw_reply_slot, waiter) : NULL,
                       false);
}

bool kw_client_is_next(const struct kw_client *client, const struct kw_waiter *waiter)
{
    return !client->direct && client->reply_slots && &client->reply_slots->waiter == waiter &&
           !client->reply_slots->muted;
}

void kw_client_pass(struct kw_client *client, struct kw_str piece)
{
    assert(!client->direct); /* or the piece would overtake those */
    client->reply_slots->muted = true;
    emit(client, piece);
}

void kw_client_answer(struct kw_client *client, struct kw_waiter *to, struct kw_str reply)
{
    if (!to && !client->pending)
        emit_reply(client, reply, client->reply_mode != KW_REPLY_ON);
    else
        kw_waiter_done(kw_client_reply_slot(client, to), reply);
}

void kw_client_relay(struct kw_client *client, struct kw_str bytes, uint32_t count)
{
    emit(client, bytes);
    assert(count <= client->direct && client->direct <= client->pending);
    client->direct -= count;
    client->pending -= count;
    if (KW_UNLIKELY(client->reply_slots))
        emit_kept(client);
}

void kw_client_repeat(struct kw_client *client, struct kw_str reply, uint32_t count)
{
    for (uint32_t i = 0; i < count; i++)
        emit_reply(client, reply, false);
    kw_client_relay(client, KW_STR(""), count);
}

void kw_client_push(struct kw_client *client, struct kw_str frame, bool after_replies)
{
    if (kw_buf_len(&client->out) > client->worker->config->proxy.subscriber_output_limit &&
        !client->drops_replies && !after_replies)
        kw_client_over_limit(client, "subscriber-output-limit");
    else if (after_replies && client->reply_slots)
        kw_waiter_done(insert_slot(client, client->last_slot, false), frame);
    else
        emit(client, frame);
}

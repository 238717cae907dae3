/* Frames a client's input, and hands as many commands to the driver as may go now. */
#include "protocol/write.h"
#include "proxy/conn/clients/hooks.h"
#include "proxy/conn/clients/replies.h"
#include "proxy/conn/clients/window.h"
#include "proxy/conn/links/order.h"
#include "proxy/conn/session/dedicated.h"
#include "proxy/conn/session/session.h"
#include "proxy/conn/session/transaction.h"
#include "proxy/pipeline/driver.h"
#include "proxy/runtime/socket.h"

enum {
    PREAUTH_OUTPUT = 1024 * 1024,
    INSPECTED_FROM = 16 * 1024 /* a smaller command is inspected only once it is whole */
};

static bool round_is_full(struct kw_client *client, size_t waiting)
{
    if (KW_LIKELY(!kw_send_window_is_full(&client->window)))
        return false;
    if (!kw_client_idle(client))
        return !client->transaction;
    kw_send_window_renew(client, waiting, true);
    return kw_client_is_congested(client);
}

static inline bool may_dispatch(struct kw_client *client, size_t waiting)
{
    return client->state == KW_CLIENT_OPEN && kw_barriers_admit(client, NULL) &&
           !round_is_full(client, waiting);
}

/* Returns false if the command must be offered again. */
static inline bool offer(struct kw_client *client, struct kw_call *call)
{
    return KW_UNLIKELY(client->auth != KW_AUTH_OK) ? kw_preauth_run(client, call)
                                                   : kw_drive(client, call);
}

static void refuse_protocol(struct kw_client *client, const char *reason)
{
    KW_SCOPED_BUF(error);
    kw_write_error(&error, "ERR Protocol error: %s", reason);
    KW_METRIC(client->worker, protocol_errors)++;
    kw_client_answer(client, NULL, kw_written(&error));
    kw_client_finish(client);
}

/* The shorter input is framed anew. */
static void replace_input(struct kw_client *client, const struct kw_partial *partial,
                          struct kw_str *input)
{
    kw_buf_free(&client->in);
    client->in = partial->shorter;
    client->input.dropping = partial->dropped;
    client->input.framer = (struct kw_framer){0};
    client->input.inspected = 0;
    *input = client->in.failed ? KW_STR("") : kw_buf_str(&client->in);
}

/* Takes what belongs to a dropped value out of the `fresh` bytes at the end of the input. */
static struct kw_str without_dropped(struct kw_client *client, size_t fresh)
{
    size_t gone = KW_MIN(fresh, client->input.dropping);
    char *start = client->in.data + client->in.tail - fresh;
    memmove(start, start + gone, fresh - gone);
    client->in.tail -= gone;
    client->input.dropping -= gone;
    return kw_buf_str(&client->in);
}

/* Looks again each time the command has grown by a quarter, which keeps the cost linear. Returns
 * whether there is more to do with the input. */
static bool inspect_unfinished(struct kw_client *client, struct kw_str *input)
{
    size_t size = client->input.framer.next;
    if (size < INSPECTED_FROM || size < client->input.inspected + client->input.inspected / 4 ||
        client->input.dropping || client->auth != KW_AUTH_OK)
        return false;
    client->input.inspected = size;
    struct kw_frame frame;
    kw_frame_peek(&client->worker->arguments, *input, &frame);
    if (frame.known &&
        frame.call.argv[frame.known - 1].len > client->worker->config->proxy.client_input_limit)
        refuse_protocol(client, "invalid bulk length");
    if (frame.known < 2 || client->state != KW_CLIENT_OPEN)
        return false;
    bool last_has_bytes = frame.call.argv[frame.known - 1].ptr;
    frame.call.command = kw_command_find(frame.call.argv, frame.known - !last_has_bytes);
    struct kw_partial partial = {client, &frame, .input = *input};
    kw_drive_partial(&partial);
    if (partial.shorter.data || partial.shorter.failed) {
        replace_input(client, &partial, input);
        return true;
    }
    if (!partial.refusal.data && !partial.refusal.failed)
        return false;
    client->input.discarding = true;
    KW_METRIC(client->worker, commands)++;
    kw_drive_refusal(client, &frame.call, kw_written(&partial.refusal));
    kw_buf_free(&partial.refusal);
    return true;
}

/* Deals with anything but a whole command. Returns whether to go on. */
static bool handle_other(struct kw_client *client, enum kw_frame_status status,
                         struct kw_str *input)
{
    if (status == KW_FRAME_ERROR && client->auth == KW_AUTH_UNCHECKED) {
        client->input.framer =
            (struct kw_framer){0}; /* it may be over only the limits before AUTH */
        kw_preauth_check(client);
        return true;
    }
    if (status == KW_FRAME_ERROR) {
        refuse_protocol(client, client->worker->arguments.error);
    } else if (status == KW_FRAME_EMPTY) {
        client->input.discarding = false;
        client->input.inspected = 0;
    } else if (!client->input.discarding) {
        return inspect_unfinished(client, input);
    }
    return status == KW_FRAME_EMPTY;
}

/* Returns what is left. */
static struct kw_str dispatch(struct kw_client *client, struct kw_str input)
{
    struct kw_worker *worker = client->worker;
    struct kw_frame frame = {0};
    if (kw_client_idle(client))
        kw_send_window_renew(client, input.len, client->input.stalled);
    client->input.stalled = kw_client_is_congested(client);
    while (input.len && !client->input.stalled) {
        enum kw_frame_status status;
        if (KW_UNLIKELY(!may_dispatch(client, input.len))) {
            client->input.stalled = true;
            break;
        }
        frame.size = 0;
        bool discards = client->input.discarding;
        if (KW_UNLIKELY(discards))
            status = kw_frame_discard(&client->input.framer, &worker->arguments, &input);
        else
            status = kw_frame_next(&client->input.framer, &worker->arguments, input,
                                   client->auth != KW_AUTH_OK, &frame);
        if (KW_UNLIKELY(discards || status != KW_FRAME_CALL)) {
            input = kw_str_skip(input, status == KW_FRAME_EMPTY ? frame.size : 0);
            if (handle_other(client, status, &input))
                continue;
            break;
        }
        frame.call.command = kw_command_recall(&worker->command_memo, &frame.call);
        client->upcoming = input;
        if (KW_UNLIKELY(!offer(client, &frame.call))) {
            client->input.stalled = true;
            break;
        }
        client->last_command = frame.call.command;
        client->input.inspected = 0;
        client->window.commands++;
        client->window.bytes += frame.size;
        KW_METRIC(worker, commands)++;
        input = kw_str_skip(input, frame.size);
    }
    if (KW_UNLIKELY(client->transaction))
        kw_transaction_flush(client);
    return input;
}

static void work_off(struct kw_client *client, struct kw_str input)
{
    struct kw_str rest = dispatch(client, input);
    if (KW_UNLIKELY(client->order.wants_input))
        kw_order_take_input(client);
    if (KW_UNLIKELY(client->state != KW_CLIENT_OPEN))
        rest.len = 0;
    if (KW_UNLIKELY(rest.len || kw_buf_len(&client->in)))
        kw_socket_keep(&client->in, rest);
    if (KW_UNLIKELY(client->in.failed))
        kw_client_close(client);
    else if (KW_UNLIKELY(rest.len > client->worker->config->proxy.client_input_limit))
        kw_client_over_limit(client, "client-input-limit");
    else if (KW_UNLIKELY(client->auth != KW_AUTH_OK && kw_buf_len(&client->out) > PREAUTH_OUTPUT))
        kw_client_over_limit(client, "the output limit for clients that have not logged in");
    kw_client_settle(client);
}

void kw_client_catch_up(struct kw_client *client)
{
    work_off(client, kw_buf_str(&client->in));
}

void kw_client_read(struct kw_client *client)
{
    struct kw_str input;
    ssize_t got = kw_socket_read(client->socket, &client->in, &input);
    if (got == -EAGAIN)
        return;
    if (KW_UNLIKELY(!got)) {
        client->input.at_eof = true;
        kw_dedicated_hang_up(client);
    } else if (KW_UNLIKELY(client->auth == KW_AUTH_DENIED) && !client->input.stalled) {
        client->auth = KW_AUTH_UNCHECKED; /* Redis may need no password by now */
    }
    KW_METRIC(client->worker, bytes_received) += (size_t)got;
    client->active_ms = kw_now_ms(client->worker);
    if (KW_UNLIKELY(client->input.dropping) && kw_buf_len(&client->in))
        input = without_dropped(client, (size_t)got);
    work_off(client, input);
}

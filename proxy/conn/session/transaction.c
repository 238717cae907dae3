#include "proxy/conn/session/transaction.h"

#include "protocol/write.h"
#include "proxy/conn/clients/replies.h"
#include "proxy/conn/clients/window.h"
#include "proxy/conn/cluster/redirect.h"
#include "proxy/conn/links/link_life.h"
#include "proxy/conn/session/queue.h"
#include "proxy/conn/session/session.h"

#define DISCARD KW_STR("*1\r\n$7\r\nDISCARD\r\n")

/* Redis discards a transaction whose EXEC has an argument, whatever rights the login has. */
#define ABORT KW_STR("*2\r\n$4\r\nEXEC\r\n$5\r\nabort\r\n")

static bool is_open(const struct kw_transaction *transaction)
{
    return transaction->client->transaction == transaction;
}

/* The caller inherits the reference that being open had. */
static void close_transaction(struct kw_transaction *transaction)
{
    struct kw_client *client = transaction->client;
    assert(is_open(transaction));
    client->transaction = NULL;
    client->db = client->pool->db;
}

void kw_transaction_abandon(struct kw_client *client)
{
    struct kw_transaction *transaction = client->transaction;
    if (!transaction)
        return;
    kw_tasks_run(&transaction->unfinished);
    close_transaction(transaction);
    kw_queue_cancel(transaction, KW_REPLY_ABORTED);
    kw_queue_unref(transaction);
}

bool kw_transaction_reads_much(const struct kw_client *client)
{
    return client->transaction && client->transaction->reads > KW_COMMON_WINDOW;
}

struct kw_str kw_transaction_queued(const struct kw_client *client)
{
    if (!client->transaction)
        return KW_STR("");
    kw_tasks_run(&client->transaction->unfinished);
    struct kw_str commands = kw_buf_str(&client->transaction->bytes);
    kw_value_next(&commands); /* MULTI */
    return commands;
}

/* Takes the replies to the parts sent. Returns the next one, or the error that came instead. */
static struct kw_str confirm_sent(struct kw_transaction *transaction, struct kw_str replies)
{
    struct kw_str last = replies;
    while (transaction->confirmed_parts < transaction->sent_parts) {
        last = replies.len ? kw_value_next(&replies).raw : last;
        kw_queue_confirm(transaction, last);
    }
    return replies.len ? replies : last;
}

/* Redis ran what followed a MULTI that it refused, so the link may hold state that no one knows. */
static bool check_refusal(struct kw_transaction *transaction, struct kw_str replies)
{
    bool refused = kw_reply_is_error(replies) && !kw_reply_is_loss(replies) &&
                   (!transaction->streamed || !transaction->confirmed_parts);
    if (refused && transaction->isolated) {
        transaction->client->modes.irreversible = true;
        kw_client_lose(transaction->client);
    }
    return refused;
}

static void on_confirmed(struct kw_waiter *waiter, struct kw_str replies)
{
    struct kw_transaction *transaction = KW_CONTAINER(waiter, struct kw_transaction, confirmed);
    struct kw_client *client = transaction->client;
    bool refused = check_refusal(transaction, replies);
    confirm_sent(transaction, replies);
    if (refused &&
        is_open(transaction)) { /* Redis is in no transaction, so neither is the client */
        client->modes.in_multi = false;
        kw_transaction_abandon(client);
    } else if (kw_reply_is_loss(replies)) {
        kw_client_lose(client);
    }
    kw_client_release(client);
    kw_queue_unref(transaction);
}

static void send_rest(struct kw_transaction *transaction, struct kw_str ending,
                      struct kw_waiter *waiter)
{
    struct kw_backend_request outbound = transaction->outbound;
    kw_buf_add(&transaction->bytes, ending);
    outbound.bytes = kw_str_skip(kw_buf_str(&transaction->bytes), transaction->sent_bytes);
    outbound.replies = transaction->part_count - transaction->sent_parts + (ending.len > 0);
    transaction->sent_bytes += outbound.bytes.len;
    transaction->sent_parts = transaction->part_count;
    if (transaction->streamed || transaction->isolated)
        outbound.flags |= KW_SEND_DEDICATED;
    if (!ending.len) /* nothing runs yet, and a proof would become a part of the transaction */
        outbound.flags &= ~(uint32_t)KW_SEND_UNTRUSTED;
    if (transaction->bytes.failed) {
        kw_client_lose(transaction->client);
        kw_waiter_done(waiter, KW_REPLY_NO_MEMORY);
    } else {
        kw_route_outbound(transaction->client, &outbound, waiter);
    }
}

static void confirm_locally(struct kw_transaction *transaction)
{
    while (transaction->confirmed_parts < transaction->part_count)
        kw_queue_confirm(transaction, transaction->confirmed_parts ? KW_REPLY_QUEUED : KW_REPLY_OK);
}

void kw_transaction_flush(struct kw_client *client)
{
    struct kw_transaction *transaction = client->transaction;
    kw_tasks_run(&transaction->unfinished);
    if (transaction->sent_parts > transaction->confirmed_parts ||
        transaction->confirmed_parts == transaction->part_count || kw_client_is_closed(client))
        return;
    if (client->worker->backend->clustered) {
        confirm_locally(transaction);
        kw_client_progress(client);
        return;
    }
    transaction->streamed = client->modes.in_multi = true;
    transaction->refs++;
    kw_client_hold(client);
    send_rest(transaction, KW_STR(""), &transaction->confirmed);
}

static void conclude(struct kw_transaction *transaction, struct kw_str reply)
{
    struct kw_value elements = kw_value_of(reply);
    if (elements.type == '*' && transaction->rewritten) {
        kw_queue_distribute(transaction, elements);
    } else {
        kw_queue_cancel(transaction, reply);
        kw_waiter_done(transaction->to, transaction->verdict.ptr ? transaction->verdict : reply);
    }
    kw_queue_unref(transaction);
}

/* Passes over the replies to parts that the proxy has confirmed itself. */
static struct kw_str skip_confirmed(const struct kw_transaction *transaction, struct kw_str replies)
{
    for (uint32_t i = 0; !transaction->streamed && i < transaction->confirmed_parts; i++) {
        struct kw_str rest = replies;
        kw_value_next(&rest);
        replies = rest.len ? rest : replies;
    }
    return replies;
}

static struct kw_str watch_failure(const struct kw_client *client)
{
    return kw_client_resp(client) == 3 ? KW_STR("_\r\n") : KW_STR("*-1\r\n");
}

static void on_executed(struct kw_waiter *waiter, struct kw_str replies)
{
    struct kw_transaction *transaction = KW_CONTAINER(waiter, struct kw_transaction, executed);
    struct kw_client *client = transaction->client;
    struct kw_link *link = client->worker->backend->replying;
    check_refusal(transaction, replies);
    if (link && transaction->isolated && transaction->outbound.flags & KW_SEND_UNTRUSTED)
        link->dirty = true; /* the replies may not tell what it did to the connection */
    bool began = transaction->streamed ||
                 (kw_str_starts(replies, KW_REPLY_OK) && !client->worker->backend->clustered);
    if (transaction->outbound.node && kw_redirect_find(replies).len) { /* the watched slot moved */
        confirm_locally(transaction);
        replies = watch_failure(client);
    } else {
        replies = confirm_sent(transaction, skip_confirmed(transaction, replies));
    }
    bool ended = !kw_reply_is_error(replies) || kw_reply_has_code(replies, "EXECABORT");
    if (transaction->streamed && !ended)
        kw_client_lose(client);
    else if (transaction->streamed)
        client->modes.in_multi = false;
    if (began && !ended && link) /* it may still be in the transaction, as when EXEC is renamed */
        kw_link_lose(link, NULL);
    if (ended)
        kw_watch_ended(client);
    else
        transaction->verdict.ptr = NULL;
    conclude(transaction, replies);
}

struct kw_str kw_transaction_sent(const struct kw_waiter *waiter)
{
    return waiter && waiter->done == on_executed
               ? kw_buf_str(&KW_CONTAINER(waiter, struct kw_transaction, executed)->bytes)
               : KW_STR("");
}

void kw_run_multi(struct kw_client *client, const struct kw_call *call, struct kw_waiter *to)
{
    struct kw_transaction *transaction = malloc(sizeof *transaction);
    to = kw_client_reply_slot(client, to);
    if (transaction) {
        *transaction = (struct kw_transaction){.client = client,
                                               .outbound.slot = kw_watch_slot(client),
                                               .confirmed.done = on_confirmed,
                                               .executed.done = on_executed,
                                               .refs = 1};
        client->refs++;
    }
    if (!transaction || !kw_queue_add_part(transaction, call->raw, to, NULL)) {
        kw_client_close(client); /* or its next commands would run outside the transaction */
        kw_waiter_done(to, KW_REPLY_NO_MEMORY);
        if (transaction)
            kw_queue_unref(transaction);
        return;
    }
    client->transaction = transaction;
}

/* A `verdict` means that it is discarded, and that the client is told this. */
static void end(struct kw_client *client, const struct kw_call *call, struct kw_waiter *to,
                struct kw_str verdict)
{
    struct kw_transaction *transaction = client->transaction;
    bool discards = verdict.ptr;
    kw_tasks_run(&transaction->unfinished);
    transaction->to = kw_client_reply_slot(client, to);
    transaction->verdict = verdict;
    if (discards && client->worker->backend->clustered) {
        close_transaction(transaction);
        confirm_locally(transaction);
        kw_watch_cancel(client);
        conclude(transaction, verdict);
        return;
    }
    if (discards)
        transaction->streamed = client->modes.in_multi = true;
    kw_watch_direct(client, &transaction->outbound);
    if (kw_transaction_reads_much(client))
        transaction->outbound.flags |= KW_SEND_DEDICATED;
    if (!discards && !transaction->rewritten && kw_client_is_next(client, transaction->to))
        transaction->outbound.flags |= KW_SEND_VERBATIM;
    if ((transaction->holds = transaction->isolated || transaction->streamed || client->dedicated))
        kw_client_hold(client);
    close_transaction(transaction);
    struct kw_str discard = call->command->id == KW_CMD_EXEC ? ABORT : DISCARD;
    send_rest(transaction, discards ? discard : call->raw, &transaction->executed);
}

void kw_run_transaction_end(struct kw_client *client, const struct kw_call *call,
                            struct kw_waiter *to)
{
    if (!client->transaction)
        kw_route_call(client, call, 0, to);
    else if (call->command->id == KW_CMD_DISCARD)
        end(client, call, to, KW_REPLY_OK);
    else if (client->transaction->doomed)
        end(client, call, to, KW_REPLY_ABORTED);
    else if (client->session && client->session->watch_void)
        end(client, call, to, watch_failure(client));
    else
        end(client, call, to, (struct kw_str){0});
}

static bool acts_at_once(const struct kw_call *call)
{
    enum kw_command_id id = call->command->id;
    return id == KW_CMD_EXEC || id == KW_CMD_QUIT || id == KW_CMD_POST || id == KW_CMD_HOST ||
           ((id == KW_CMD_DISCARD || id == KW_CMD_RESET) && kw_call_arity_ok(call));
}

struct kw_waiter *kw_transaction_enter(struct kw_client *client, const struct kw_call *call)
{
    assert(!client->queuing);
    if (acts_at_once(call))
        return NULL;
    if ((client->queuing = kw_queue_add_command(client->transaction)))
        return &client->queuing->result;
    kw_client_close(client);
    return NULL;
}

void kw_transaction_leave(struct kw_client *client)
{
    struct kw_queued *queued = client->queuing;
    struct kw_transaction *transaction = queued->transaction;
    struct kw_str reply = kw_written(&queued->reply);
    struct kw_waiter *reply_slot = queued->reply_slot;
    client->queuing = NULL;
    if (kw_buf_len(&transaction->bytes) > client->worker->config->proxy.client_input_limit)
        kw_client_over_limit(client, "client-input-limit");
    if (queued->answered && kw_reply_is_error(reply)) {
        transaction->doomed |= !queued->left_out;
        queued->left_out = true;
    } else if (queued->parts) {
        return;
    } else {
        reply = KW_REPLY_QUEUED;
        transaction->rewritten = true;
    }
    queued->reply_slot = NULL;
    kw_waiter_done(reply_slot, reply);
}

/* What Redis would say at once, where the proxy has to say QUEUED or not for it. */
static bool refuse_for_cluster(struct kw_client *client, const struct kw_call *call, int slot,
                               struct kw_buf *error)
{
    int chosen = client->transaction->outbound.slot;
    enum kw_command_id id = call->command->id;
    if (!kw_call_arity_ok(call))
        kw_write_error(error, "ERR wrong number of arguments for '%s' command",
                       call->command->name);
    else if (id == KW_CMD_MULTI)
        kw_write_error(error, "ERR MULTI calls can not be nested");
    else if (id == KW_CMD_WATCH)
        kw_write_error(error, "ERR WATCH inside MULTI is not allowed");
    else if (slot >= 0 && chosen >= 0 && slot != chosen)
        kw_buf_add(error, KW_REPLY_CROSSSLOT);
    else
        return false;
    client->queuing->left_out =
        kw_call_arity_ok(call) && (id == KW_CMD_MULTI || id == KW_CMD_WATCH);
    return true;
}

static void note_keys(struct kw_transaction *transaction, const struct kw_call *call, int slot)
{
    struct kw_keys keys = kw_call_keys(call);
    uint64_t key = kw_keys_count(keys) ? kw_hash(call->argv[kw_keys_at(keys, 0)]) : 0;
    if (transaction->first_key && transaction->first_key != key)
        transaction->outbound.flags |= KW_SEND_MANY_KEYS;
    transaction->first_key = key;
    transaction->outbound.slot = slot;
}

bool kw_transaction_add(struct kw_client *client, const struct kw_call *call,
                        const struct kw_backend_request *outbound, struct kw_waiter *waiter)
{
    struct kw_transaction *transaction = client->transaction;
    kw_tasks_run(&transaction->unfinished);
    KW_SCOPED_BUF(error);
    if (client->worker->backend->clustered &&
        refuse_for_cluster(client, call, outbound->slot, &error)) {
        kw_waiter_done(waiter, kw_written(&error));
        return false;
    }
    if (!kw_queue_add_part(transaction, outbound->bytes, waiter, client->queuing)) {
        transaction->doomed = true;
        kw_waiter_done(waiter, KW_REPLY_NO_MEMORY);
        return false;
    }
    transaction->outbound.flags |=
        outbound->flags & (KW_SEND_WRITES | KW_SEND_MANY_KEYS | KW_SEND_SCRIPT | KW_SEND_UNTRUSTED);
    transaction->reads += (call->command->flags & KW_READS) != 0;
    transaction->isolated |= (outbound->flags & KW_SEND_DEDICATED) != 0;
    if (outbound->slot >= 0)
        note_keys(transaction, call, outbound->slot);
    return true;
}

void kw_transaction_leave_open(struct kw_client *client, struct kw_task *finish)
{
    kw_tasks_add(&client->transaction->unfinished, finish);
}

bool kw_transaction_join(struct kw_client *client, const struct kw_call *call)
{
    struct kw_transaction *transaction = client->transaction;
    struct kw_part *part = &transaction->parts[transaction->part_count - 1];
    if (!client->queuing || part->last_of->next != client->queuing)
        return false;
    part->last_of = client->queuing;
    client->queuing->parts++;
    client->queuing->unconfirmed_parts++;
    transaction->reads += (call->command->flags & KW_READS) != 0;
    return true;
}

void kw_transaction_finish(struct kw_client *client, const struct kw_buf *bytes, uint32_t flags)
{
    struct kw_transaction *transaction = client->transaction;
    kw_buf_add(&transaction->bytes, kw_buf_str(bytes));
    transaction->bytes.failed |= bytes->failed;
    transaction->outbound.flags |= flags;
}

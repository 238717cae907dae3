/* Sends a command whose keys have been looked at, so that an envelope stored since cannot meet it.
 *
 *   WATCH keys, a script that touches any key with an envelope, MULTI, heads, the command, EXEC
 *
 * go in one write, so Redis nearly always runs them back to back, and a busy key starves no one.
 * The heads of the values tell what the command met where there can be no WATCH, as in a client's
 * own transaction. A login that may not run the guard script borrows the proxy's for that. */
#include "policy/bigkeys/scripts.h"
#include "proxy/features/storage/compress/compress.h"
#include "proxy/features/storage/split/rights.h"

#define REPLY_MET \
    KW_STR("-UNSUPPORTED Another client stored this value compressed just before the command " \
           "ran, so it met the compressed bytes, and may have written\r\n")

enum {
    MOST_WATCHES = 8
};

struct shield {
    struct kw_waiter waiter, *to;
    struct kw_client *client;
    struct kw_call *call;
    uint32_t watches_left;
    bool met, put_off;

    uint32_t count, heads_in;
    struct head {
        struct kw_waiter waiter;
        struct shield *shield;
        struct kw_str key;
    } heads[];
};

static void end(struct shield *shield)
{
    free(shield->call);
    free(shield);
}

static void end_hold(struct shield *shield)
{
    kw_client_release(shield->client);
    end(shield);
}

static void answer(struct shield *shield, struct kw_str reply)
{
    kw_waiter_done(shield->to, shield->met ? REPLY_MET : reply);
    end_hold(shield);
}

/* Nothing has run, and the command alone gets Redis's own error, or follows its redirect. */
static void send_bare(struct shield *shield)
{
    kw_route(shield->client, shield->call, shield->to);
    end_hold(shield);
}

static void note_head(struct shield *shield, struct kw_str key, struct kw_str reply)
{
    shield->met |= kw_envelope_is_for(key, kw_value_of(reply).text);
    shield->put_off |= kw_script_was_put_off(reply);
}

/* The results are the heads and the command's reply. */
static void conclude(struct shield *shield, struct kw_str results)
{
    for (uint32_t i = 0; i < shield->count; i++)
        note_head(shield, shield->heads[i].key, kw_value_next(&results).raw);
    struct kw_str reply = kw_value_next(&results).raw;
    if (shield->put_off && kw_script_was_put_off(reply))
        send_bare(shield);
    else
        answer(shield, reply);
}

static void send_transaction(struct shield *shield);

static void take_transaction(struct kw_waiter *waiter, struct kw_str replies)
{
    struct shield *shield = KW_CONTAINER(waiter, struct shield, waiter);
    struct kw_value first = kw_value_next(&replies), begun = first, tripped = {0};
    if (!replies.len && kw_reply_has_code(first.raw, "UNREACHABLE"))
        return send_bare(shield);
    if (!replies.len)
        return answer(shield, first.raw);
    if (shield->watches_left) {
        tripped = kw_value_next(&replies);
        begun = kw_value_next(&replies);
    }
    if (kw_reply_is_error(begun.raw)) /* so they have run one by one */
        return conclude(shield, replies);
    for (uint32_t i = 0; i <= shield->count; i++)
        kw_value_next(&replies);
    struct kw_value executed = kw_value_next(&replies);
    if (executed.type == '*') {
        conclude(shield, executed.items);
    } else if (executed.type != '_') {
        send_bare(shield);
    } else if (tripped.number) {
        answer(shield, KW_REPLY_COMPRESSED);
    } else {
        shield->watches_left -= shield->watches_left > 0;
        send_transaction(shield);
    }
}

static void write_keys(struct kw_buf *out, const struct shield *shield)
{
    for (uint32_t i = 0; i < shield->count; i++)
        kw_write_bulk(out, shield->heads[i].key);
}

static void write_watch(struct kw_buf *out, const struct shield *shield)
{
    kw_write_array(out, 1 + shield->count);
    kw_write_word(out, "WATCH");
    write_keys(out, shield);
    kw_script_start(out, &kw_script_guard, shield->count, 0);
    write_keys(out, shield);
}

/* On a link that the client's own WATCH and tracking are not on. */
static void send_apart(struct shield *shield, struct kw_pool *pool,
                       const struct kw_backend_request *outbound)
{
    struct kw_client *client = shield->client;
    if (outbound->flags & KW_SEND_WRITES)
        client->wrote |= kw_node_bit(kw_backend_node(client->worker, outbound->slot));
    kw_route_as(pool, outbound, &shield->waiter);
}

/* Returns false, having answered, if the bytes are not whole. */
static bool fill_outbound(struct shield *shield, struct kw_backend_request *outbound,
                          const struct kw_buf *bytes)
{
    kw_backend_request_of(shield->client->worker, shield->call, outbound);
    outbound->bytes = kw_buf_str(bytes);
    if (bytes->failed)
        answer(shield, KW_REPLY_NO_MEMORY);
    return !bytes->failed;
}

static void send_transaction(struct shield *shield)
{
    struct kw_client *client = shield->client;
    KW_SCOPED_BUF(bytes);
    if (shield->watches_left)
        write_watch(&bytes, shield);
    KW_WRITE_COMMAND(&bytes, KW_STR("MULTI"));
    for (uint32_t i = 0; i < shield->count; i++)
        kw_head_ask(&bytes, shield->heads[i].key);
    kw_buf_add(&bytes, shield->call->raw);
    KW_WRITE_COMMAND(&bytes, KW_STR("EXEC"));
    if (shield->watches_left) /* in case MULTI is refused */
        KW_WRITE_COMMAND(&bytes, KW_STR("UNWATCH"));

    struct kw_backend_request outbound;
    if (!fill_outbound(shield, &outbound, &bytes))
        return;
    outbound.replies = shield->count + (shield->watches_left ? 6 : 3);
    if (client->worker->backend->clustered)
        outbound.node = kw_backend_node(client->worker, outbound.slot);
    shield->waiter.done = take_transaction;
    if (kw_client_is_watching(client))
        send_apart(shield, client->pool, &outbound);
    else
        kw_route_outbound(client, &outbound, &shield->waiter);
}

static void take_borrowed(struct kw_waiter *waiter, struct kw_str reply)
{
    struct shield *shield = KW_CONTAINER(waiter, struct shield, waiter);
    if (kw_script_was_denied(reply))
        send_transaction(shield);
    else
        answer(shield, reply);
}

static struct kw_pool *borrowed_pool(const struct kw_client *client)
{
    return kw_pool_of_proxy(client->worker, client->db, client->pool->resp);
}

static void take_permission(struct kw_waiter *waiter, struct kw_str reply)
{
    struct shield *shield = KW_CONTAINER(waiter, struct shield, waiter);
    if (!kw_str_equal(reply, KW_REPLY_OK) || kw_client_is_closed(shield->client))
        return send_transaction(shield);
    KW_SCOPED_BUF(script);
    kw_guard_write(&script, shield->client, shield->call);
    struct kw_backend_request outbound;
    waiter->done = take_borrowed;
    if (fill_outbound(shield, &outbound, &script))
        send_apart(shield, borrowed_pool(shield->client), &outbound);
}

static void ask_for_permission(struct shield *shield)
{
    KW_SCOPED_BUF(command);
    kw_dry_run_write(&command, shield->client, shield->call);
    shield->waiter.done = take_permission;
    kw_ask(borrowed_pool(shield->client), shield->heads->key, &command, 1, &shield->waiter);
}

/* Queued parts may be answered in any order when the transaction is refused. */
static void settle_queued(struct shield *shield)
{
    if (shield->heads_in++ == shield->count)
        end(shield);
}

static void take_queued_head(struct kw_waiter *waiter, struct kw_str reply)
{
    struct head *head = KW_CONTAINER(waiter, struct head, waiter);
    note_head(head->shield, head->key, reply);
    settle_queued(head->shield);
}

static void take_queued(struct kw_waiter *waiter, struct kw_str reply)
{
    struct shield *shield = KW_CONTAINER(waiter, struct shield, waiter);
    kw_waiter_done(shield->to, shield->met ? REPLY_MET : reply);
    settle_queued(shield);
}

static void queue(struct shield *shield, const struct kw_call *call)
{
    for (struct head *head = shield->heads; head < shield->heads + shield->count; head++) {
        KW_SCOPED_BUF(command);
        kw_head_ask(&command, head->key);
        head->waiter.done = take_queued_head;
        kw_route_written(shield->client, &command, &head->waiter);
    }
    shield->waiter.done = take_queued;
    kw_route(shield->client, call, &shield->waiter);
}

static struct shield *new_shield(struct kw_client *client, const struct kw_call *call)
{
    struct kw_keys keys = kw_call_keys(call);
    struct shield *shield = malloc(sizeof *shield + kw_keys_count(keys) * sizeof *shield->heads);
    struct kw_call *copy = shield ? kw_call_copy(call) : NULL;
    if (!copy) {
        free(shield);
        return NULL;
    }
    *shield = (struct shield){.client = client, .call = copy};
    for (uint32_t i = 0; i < kw_keys_count(keys); i++)
        if (kw_guard_looks_at(client, call, keys, i))
            shield->heads[shield->count++] =
                (struct head){.shield = shield, .key = copy->argv[kw_keys_at(keys, i)]};
    return shield;
}

void kw_watched_exec_send(struct kw_client *client, const struct kw_call *call,
                          struct kw_waiter *to)
{
    struct shield *shield = new_shield(client, call);
    if (!shield)
        return kw_client_answer(client, to, KW_REPLY_NO_MEMORY);
    struct kw_backend_request outbound;
    if (!shield->count || !kw_backend_request_of(client->worker, call, &outbound)) {
        end(shield);
        return kw_route(client, call, to);
    }
    shield->to = kw_client_reply_slot(client, to);
    if (client->transaction)
        return queue(shield, call);
    kw_client_hold(client);
    /* CLIENT CACHING holds for the next command or transaction only. */
    bool tracked = kw_client_is_tracking(client) && !(call->command->flags & KW_WRITES);
    bool scripts = kw_rights_of(client) != KW_RIGHTS_NO_SCRIPTS;
    shield->watches_left = scripts && !kw_client_is_tracking(client) ? MOST_WATCHES : 0;
    if (!scripts && !tracked && kw_handling_of(call) == KW_GUARDED)
        ask_for_permission(shield);
    else
        send_transaction(shield);
}

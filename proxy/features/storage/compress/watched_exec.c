/* Sends a command whose keys have been looked at, so that an envelope stored since cannot meet it.
 *
 *   WATCH keys, a script that touches any key with an envelope, MULTI, heads, the command, EXEC
 *
 * go in one write, so Redis nearly always runs them back to back, and a busy key starves no one.
 * The heads of the values tell what the command met where there can be no WATCH, as in a client's
 * own transaction. A login that may not run the guard script borrows the proxy's for that. */
#include "policy/bigkeys/scripts.h"
#include "proxy/features/storage/compress/compress.h"
#include "proxy/features/storage/script_access.h"
#include "proxy/pipeline/rights.h"

#define REPLY_MET \
    KW_STR("-UNSUPPORTED Another client stored this value compressed just before the command " \
           "ran, so it met the compressed bytes, and may have written\r\n")

enum {
    MOST_WATCHES = 8
};

struct watched_exec {
    struct kw_waiter waiter, *to;
    struct kw_client *client;
    struct kw_call *call;
    uint32_t watches_left;
    bool met;        /* the command met an envelope */
    bool redirected; /* the read of a head got a redirect */

    uint32_t count, heads_in;
    struct head {
        struct kw_waiter waiter;
        struct watched_exec *exec;
        struct kw_str key;
    } heads[];
};

static void end(struct watched_exec *exec)
{
    free(exec->call);
    free(exec);
}

static void end_hold(struct watched_exec *exec)
{
    kw_client_release(exec->client);
    end(exec);
}

static void answer(struct watched_exec *exec, struct kw_str reply)
{
    kw_waiter_done(exec->to, exec->met ? REPLY_MET : reply);
    end_hold(exec);
}

/* Nothing has run, and the command alone gets Redis's own error, or follows its redirect. */
static void send_bare(struct watched_exec *exec)
{
    kw_route(exec->client, exec->call, exec->to);
    end_hold(exec);
}

static void note_head(struct watched_exec *exec, struct kw_str key, struct kw_str reply)
{
    exec->met |= kw_envelope_is_for(key, kw_value_of(reply).text);
    exec->redirected |= kw_script_may_run_elsewhere(reply);
}

/* The results are the heads and the command's reply. */
static void conclude(struct watched_exec *exec, struct kw_str results)
{
    for (uint32_t i = 0; i < exec->count; i++)
        note_head(exec, exec->heads[i].key, kw_value_next(&results).raw);
    struct kw_str reply = kw_value_next(&results).raw;
    if (exec->redirected && kw_script_may_run_elsewhere(reply))
        send_bare(exec);
    else
        answer(exec, reply);
}

static void send_transaction(struct watched_exec *exec);

static void take_transaction(struct kw_waiter *waiter, struct kw_str replies)
{
    struct watched_exec *exec = KW_CONTAINER(waiter, struct watched_exec, waiter);
    struct kw_value first = kw_value_next(&replies), begun = first, tripped = {0};
    if (!replies.len && kw_reply_has_code(first.raw, "UNREACHABLE"))
        return send_bare(exec);
    if (!replies.len)
        return answer(exec, first.raw);
    if (exec->watches_left) {
        tripped = kw_value_next(&replies);
        begun = kw_value_next(&replies);
    }
    if (kw_reply_is_error(begun.raw)) /* so they have run one by one */
        return conclude(exec, replies);
    for (uint32_t i = 0; i <= exec->count; i++)
        kw_value_next(&replies);
    struct kw_value executed = kw_value_next(&replies);
    if (executed.type == '*') {
        conclude(exec, executed.items);
    } else if (executed.type != '_') {
        send_bare(exec);
    } else if (tripped.number) {
        answer(exec, KW_REPLY_COMPRESSED);
    } else {
        exec->watches_left -= exec->watches_left > 0;
        send_transaction(exec);
    }
}

static void write_keys(struct kw_buf *out, const struct watched_exec *exec)
{
    for (uint32_t i = 0; i < exec->count; i++)
        kw_write_bulk(out, exec->heads[i].key);
}

static void write_watch(struct kw_buf *out, const struct watched_exec *exec)
{
    kw_write_array(out, 1 + exec->count);
    kw_write_word(out, "WATCH");
    write_keys(out, exec);
    kw_script_start(out, &kw_script_guard, exec->count, 0);
    write_keys(out, exec);
}

/* On a link that the client's own WATCH and tracking are not on. */
static void send_apart(struct watched_exec *exec, struct kw_pool *pool,
                       const struct kw_backend_request *outbound)
{
    struct kw_client *client = exec->client;
    if (outbound->flags & KW_SEND_WRITES)
        client->wrote |= kw_node_bit(kw_backend_node(client->worker, outbound->slot));
    kw_route_as(pool, outbound, &exec->waiter);
}

/* Returns false, having answered, if the bytes are not whole. */
static bool fill_outbound(struct watched_exec *exec, struct kw_backend_request *outbound,
                          const struct kw_buf *bytes)
{
    kw_backend_request_of(exec->client->worker, exec->call, outbound);
    outbound->bytes = kw_buf_str(bytes);
    if (bytes->failed)
        answer(exec, KW_REPLY_NO_MEMORY);
    return !bytes->failed;
}

static void send_transaction(struct watched_exec *exec)
{
    struct kw_client *client = exec->client;
    KW_SCOPED_BUF(bytes);
    if (exec->watches_left)
        write_watch(&bytes, exec);
    KW_WRITE_COMMAND(&bytes, KW_STR("MULTI"));
    for (uint32_t i = 0; i < exec->count; i++)
        kw_head_ask(&bytes, exec->heads[i].key);
    kw_buf_add(&bytes, exec->call->raw);
    KW_WRITE_COMMAND(&bytes, KW_STR("EXEC"));
    if (exec->watches_left) /* in case MULTI is refused */
        KW_WRITE_COMMAND(&bytes, KW_STR("UNWATCH"));

    struct kw_backend_request outbound;
    if (!fill_outbound(exec, &outbound, &bytes))
        return;
    outbound.replies = exec->count + (exec->watches_left ? 6 : 3);
    if (client->worker->backend->clustered)
        outbound.node = kw_backend_node(client->worker, outbound.slot);
    exec->waiter.done = take_transaction;
    if (client->modes.watching)
        send_apart(exec, client->pool, &outbound);
    else
        kw_route_outbound(client, &outbound, &exec->waiter);
}

static void take_script_reply(struct kw_waiter *waiter, struct kw_str reply)
{
    struct watched_exec *exec = KW_CONTAINER(waiter, struct watched_exec, waiter);
    if (kw_script_was_denied(reply))
        send_transaction(exec);
    else
        answer(exec, reply);
}

static void take_permission(struct kw_waiter *waiter, struct kw_str reply)
{
    struct watched_exec *exec = KW_CONTAINER(waiter, struct watched_exec, waiter);
    if (kw_permission_read(&reply, NULL) != KW_PERMISSION_GRANTED ||
        kw_client_is_closed(exec->client))
        return send_transaction(exec);
    const struct kw_client *client = exec->client;
    KW_SCOPED_BUF(script);
    kw_guard_write(&script, exec->client, exec->call, false);
    struct kw_backend_request outbound;
    waiter->done = take_script_reply;
    if (fill_outbound(exec, &outbound, &script))
        send_apart(exec, kw_pool_of_proxy(client->worker, client->db, client->pool->resp),
                   &outbound);
}

/* Queued parts may be answered in any order when the transaction is refused. */
static void settle_queued(struct watched_exec *exec)
{
    if (exec->heads_in++ == exec->count)
        end(exec);
}

static void take_queued_head(struct kw_waiter *waiter, struct kw_str reply)
{
    struct head *head = KW_CONTAINER(waiter, struct head, waiter);
    note_head(head->exec, head->key, reply);
    settle_queued(head->exec);
}

static void take_queued(struct kw_waiter *waiter, struct kw_str reply)
{
    struct watched_exec *exec = KW_CONTAINER(waiter, struct watched_exec, waiter);
    kw_waiter_done(exec->to, exec->met ? REPLY_MET : reply);
    settle_queued(exec);
}

static void queue(struct watched_exec *exec, const struct kw_call *call)
{
    for (struct head *head = exec->heads; head < exec->heads + exec->count; head++) {
        KW_SCOPED_BUF(command);
        kw_head_ask(&command, head->key);
        head->waiter.done = take_queued_head;
        kw_route_written(exec->client, &command, &head->waiter);
    }
    exec->waiter.done = take_queued;
    kw_route(exec->client, call, &exec->waiter);
}

static struct watched_exec *new_watched_exec(struct kw_client *client, const struct kw_call *call)
{
    struct kw_keys keys = kw_call_keys(call);
    struct watched_exec *exec = malloc(sizeof *exec + kw_keys_count(keys) * sizeof *exec->heads);
    struct kw_call *copy = exec ? kw_call_copy(call) : NULL;
    if (!copy) {
        free(exec);
        return NULL;
    }
    *exec = (struct watched_exec){.client = client, .call = copy};
    for (uint32_t i = 0; i < kw_keys_count(keys); i++)
        if (kw_guard_looks_at(client, call, keys, i))
            exec->heads[exec->count++] =
                (struct head){.exec = exec, .key = copy->argv[kw_keys_at(keys, i)]};
    return exec;
}

void kw_watched_exec_send(struct kw_client *client, const struct kw_call *call,
                          struct kw_waiter *to)
{
    struct watched_exec *exec = new_watched_exec(client, call);
    if (!exec)
        return kw_client_answer(client, to, KW_REPLY_NO_MEMORY);
    struct kw_backend_request outbound;
    if (!exec->count || !kw_backend_request_of(client->worker, call, &outbound)) {
        end(exec);
        return kw_route(client, call, to);
    }
    exec->to = kw_client_reply_slot(client, to);
    if (client->transaction)
        return queue(exec, call);
    kw_client_hold(client);
    /* CLIENT CACHING holds for the next command or transaction only. */
    bool tracked = client->modes.tracking && !(call->command->flags & KW_WRITES);
    bool scripts = kw_script_access_of(client) != KW_SCRIPTS_DENIED;
    exec->watches_left = scripts && !client->modes.tracking ? MOST_WATCHES : 0;
    exec->waiter.done = take_permission;
    if (!scripts && !tracked && kw_handling_of(call) == KW_GUARDED)
        kw_permission_ask(client, call, &exec->waiter);
    else
        send_transaction(exec);
}

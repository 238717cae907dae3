#include "proxy/features/storage/split/batches.h"

#include "policy/layout/batch.h"
#include "policy/layout/names.h"
#include "policy/layout/scripts.h"
#include "proxy/conn/session/queue.h"
#include "proxy/conn/session/transaction.h"
#include "proxy/features/storage/split/damage.h"
#include "proxy/features/storage/split/form.h"
#include "proxy/features/storage/split/jobs/maintenance.h"
#include "proxy/features/storage/split/layouts.h"
#include "proxy/features/storage/split/slow_path.h"

enum {
    /* In about microseconds of Redis's time. A client that is in a batch may overfill it. */
    FULL_WORK = 1024,
    OVERFULL_WORK = 3 * FULL_WORK,
    KEY_WORK = 6,
    RARE_VARIANT_WORK = 32,
    LARGEST_SHARED_CALL = 64 * 1024,
    LARGEST_SPARE = 256 * 1024,
    ALONE_MS = 100
};

/* What an open transaction has sent. */
enum {
    SENT_COMMON_SCRIPT = 1,
    SENT_RARE_SCRIPT = 2,
    SENT_GROWTH = 4
};

/* Commands can be in one batch if they agree in this. */
struct batch_scope {
    struct kw_pool *pool;
    uint64_t keys; /* a slot or one key's hash, where the keys cannot be just any */
    uint64_t falls_back;
};

struct batched_op {
    struct kw_client *client;
    struct kw_waiter *to;
    size_t call_len; /* in the batch's `calls` */
    uint32_t key;
    enum kw_shape shape;
    bool whole;    /* it reads the whole key, and may have to do so in pages */
    bool as_proxy; /* the script runs under the proxy's login */
};

struct kw_batch {
    struct batch_scope scope;
    struct kw_batch_queue *queue; /* NULL for a client's own */
    struct kw_batch *next;
    uint32_t db;
    int slot;
    size_t work;
    bool in_multi, by_sha1;
    bool awaited; /* its clients send nothing else until it is back */
    struct kw_batch_text text;
    struct kw_buf ops, calls, out;
    struct kw_task send;
    struct kw_waiter waiter;
};

/* The shared batches of one scope. The first is out, or goes at the end of this turn of the event
 * loop. */
struct kw_batch_queue {
    struct batch_scope scope;
    struct kw_batch *first, *last;
    UT_hash_handle hh;
};

static struct batched_op *ops_of(const struct kw_batch *batch, size_t *count)
{
    *count = kw_buf_len(&batch->ops) / sizeof(struct batched_op);
    return (struct batched_op *)batch->ops.data;
}

static struct batch_scope scope_of(const struct kw_client *client,
                                   const struct kw_split_call *command)
{
    struct kw_worker *worker = client->worker;
    struct kw_str key = kw_variant_key(command->call);
    struct batch_scope scope = {client->pool, (uint64_t)kw_backend_slot(worker, key),
                                command->falls_back};
    if (command->access < KW_SCRIPTS_SOME_KEYS)
        scope.pool = kw_pool_of_proxy(worker, client->db, client->pool->resp);
    else if (command->access == KW_SCRIPTS_SOME_KEYS)
        scope.keys = kw_hash(key);
    return scope;
}

static bool has_room(const struct kw_batch *batch, size_t most_work)
{
    return batch->work + (size_t)KEY_WORK * batch->text.key_count < most_work &&
           batch->text.key_count + 2 <= KW_BATCH_KEYS && !kw_buf_len(&batch->out);
}

static bool can_join(const struct kw_batch *batch, struct batch_scope scope,
                     const struct kw_call *call)
{
    return batch && !memcmp(&batch->scope, &scope, sizeof scope) &&
           has_room(batch, batch->awaited ? OVERFULL_WORK : FULL_WORK) &&
           call->raw.len <= LARGEST_SHARED_CALL;
}

bool kw_batches_can_join(const struct kw_client *client, const struct kw_split_call *command)
{
    return can_join(client->split->batch, scope_of(client, command), command->call);
}

static void free_batch(struct kw_batch *batch)
{
    kw_batch_free(&batch->text);
    kw_buf_free(&batch->ops);
    kw_buf_free(&batch->calls);
    kw_buf_free(&batch->out);
    free(batch);
}

static void retire(struct kw_batch *batch)
{
    struct kw_split *split = batch->scope.pool->worker->split;
    struct kw_batch_queue *queue = batch->queue;
    if (queue && (queue->first = batch->next)) {
        kw_task_defer(split->worker, &queue->first->send);
    } else if (queue) {
        HASH_DEL(split->batch_queues, queue);
        free(queue);
    }
    kw_pool_unref(batch->scope.pool);
    if (batch->out.capacity > LARGEST_SPARE)
        return free_batch(batch);
    batch->next = split->spare_batches;
    split->spare_batches = batch;
}

static bool is_known_damaged(const struct kw_batch *batch, const struct batched_op *op)
{
    const struct kw_known *known =
        kw_known_find(op->client->worker->split, batch->db, kw_batch_key(&batch->text, op->key));
    return known && known->state == KW_KNOWN_DAMAGED;
}

static void answer(struct kw_batch *batch, const struct batched_op *op, struct kw_str raw_call,
                   struct kw_str reply)
{
    struct kw_client *client = op->client;
    kw_split_end(client, batch->awaited ? KW_IN_AWAITED_BATCH : KW_IN_BATCH);
    if (batch->scope.falls_back)
        kw_split_end(client, KW_MAY_FALL_BACK);
    if (op->whole)
        kw_split_end(client, KW_READING_WHOLE);
    bool denied = kw_script_was_denied(reply) && !op->as_proxy;
    if (denied)
        kw_script_access_doubt(client);

    bool as_plain = denied || (batch->scope.falls_back && kw_script_may_run_elsewhere(reply));
    if (kw_reply_has_code(reply, "DAMAGED") && !is_known_damaged(batch, op)) {
        kw_damage_audit(client->worker, batch->db, kw_batch_key(&batch->text, op->key),
                        KW_AUDIT_SHORTFALL, op->to);
    } else if (batch->in_multi || !(as_plain || (op->whole && kw_value_of(reply).type == '_'))) {
        kw_waiter_done(op->to, kw_shape_apply(op->shape, reply, &batch->out));
    } else {
        struct kw_call *call = kw_call_of_raw(raw_call);
        if (!call)
            kw_waiter_done(op->to, KW_REPLY_NO_MEMORY);
        else if (as_plain)
            kw_slow_path_as_plain(client, call, op->to);
        else
            kw_slow_path_in_pages(client, call, op->as_proxy, op->to);
        free(call);
    }
    kw_slow_paths_advance(client);
}

static void take_notes(struct kw_batch *batch, struct kw_str notes)
{
    size_t count;
    const struct batched_op *op = ops_of(batch, &count), *last = op + count - 1;
    for (uint32_t index = 0; index < batch->text.key_count; index++) {
        while (op < last && op->key < index)
            op++;
        struct kw_marker marker;
        bool split = kw_batch_next_note(&notes, &marker);
        struct kw_str key = kw_batch_key(&batch->text, index);
        kw_known_learn(op->client->pool, key, split ? &marker : NULL, marker.type);
        /* A direct client may have emptied its marker. */
        if (!split && marker.type == KW_TYPE_STREAM &&
            kw_key_is_listed(op->client->worker, batch->db, key))
            kw_split_consider(op->client->pool, key);
    }
}

static void take_ended(struct kw_pool *pool, uint32_t db, struct kw_value ended)
{
    for (int64_t left = ended.number; left--;) {
        struct kw_str pair = kw_value_next(&ended.items).items;
        struct kw_str key = kw_value_next(&pair).text;
        struct kw_marker marker;
        if (kw_marker_parse(kw_value_next(&pair), &marker) == KW_MARKER_OK)
            kw_maintain_buckets(pool->worker, db, key, &marker, KW_EVIDENCE_NONE);
    }
}

static void transmit(struct kw_batch *batch);

static void answered(struct kw_waiter *waiter, struct kw_str reply)
{
    struct kw_batch *batch = KW_CONTAINER(waiter, struct kw_batch, waiter);
    if (batch->by_sha1 && !batch->in_multi && kw_reply_has_code(reply, "NOSCRIPT")) {
        batch->by_sha1 = false;
        return transmit(batch);
    }
    size_t count;
    const struct batched_op *ops = ops_of(batch, &count);
    struct kw_value replies = kw_value_of(reply);
    bool ran = replies.type == '*' && replies.number == (int64_t)count + 2;
    if (ran) {
        struct kw_value notes = kw_value_next(&replies.items);
        if (ops->client->pool->db == batch->db)
            take_notes(batch, notes.items);
        take_ended(batch->scope.pool, batch->db, kw_value_next(&replies.items));
    }
    struct kw_str calls = kw_buf_str(&batch->calls);
    for (const struct batched_op *op = ops; op < ops + count; op++) {
        answer(batch, op, (struct kw_str){calls.ptr, op->call_len},
               ran ? kw_value_next(&replies.items).raw : reply);
        calls = kw_str_skip(calls, op->call_len);
    }
    retire(batch);
}

static void transmit(struct kw_batch *batch)
{
    struct kw_worker *worker = batch->scope.pool->worker;
    kw_buf_clear(&batch->out);
    kw_batch_write(&batch->text, batch->by_sha1, &batch->out);
    struct kw_backend_request outbound = {kw_buf_str(&batch->out), .slot = batch->slot,
                                          .flags = KW_SEND_MANY_KEYS |
                                                   (batch->text.writes ? KW_SEND_WRITES : 0)};
    if (batch->scope.falls_back)
        outbound.node = kw_backend_node(worker, batch->slot);
    size_t count;
    struct kw_client *client = ops_of(batch, &count)->client;
    KW_METRIC(worker, split_scripts)++;
    if (batch->in_multi)
        kw_transaction_finish(client, &batch->out, outbound.flags | KW_SEND_SCRIPT);
    else if (batch->out.failed)
        kw_waiter_done(&batch->waiter, KW_REPLY_NO_MEMORY);
    else if (batch->queue)
        kw_route_as(batch->scope.pool, &outbound, &batch->waiter);
    else
        kw_route_outbound(client, &outbound, &batch->waiter);
}

/* Notes that it has now. */
static bool has_sent(struct kw_client *client, uint8_t what)
{
    bool sent = client->split->sent & what;
    client->split->sent |= what;
    return sent;
}

/* When memory is full Redis refuses a whole transaction that could grow, but it cannot tell that of
 * a script, and would run the rest. This command could grow, and does nothing. */
static void declare_growth(struct kw_client *client, struct kw_str key)
{
    KW_SCOPED_BUF(stem);
    kw_stem_of(&stem, key);
    struct kw_call *call = KW_CALL_NEW(KW_STR("XADD"), kw_buf_str(&stem), KW_STR("NOMKSTREAM"),
                                       KW_STR("*"), KW_STR(""), KW_STR(""));
    client->transaction->doomed |= stem.failed || !call;
    kw_batches_leave(client);
    if (call)
        kw_route(client, call, &kw_ignore);
    free(call);
}

static void send_batch(struct kw_task *task)
{
    struct kw_batch *batch = KW_CONTAINER(task, struct kw_batch, send);
    kw_task_cancel(task);
    size_t count;
    const struct batched_op *ops = ops_of(batch, &count);
    for (size_t at = 0; at < count; at++)
        if (ops[at].client->split->batch == batch)
            ops[at].client->split->batch = NULL;
    if (!count)
        return retire(batch);
    /* Hashing the text costs Redis far more than running it. But after NOSCRIPT a batch is sent
     * again, which keeps order only if nothing on its keys can have overtaken it. */
    batch->by_sha1 = batch->awaited || batch->scope.falls_back;
    if (batch->in_multi) /* a script that it has sent in full is there for the rest of it */
        batch->by_sha1 =
            has_sent(ops->client, batch->text.rare ? SENT_RARE_SCRIPT : SENT_COMMON_SCRIPT);
    transmit(batch);
}

bool kw_batches_leave(struct kw_client *client)
{
    struct kw_split_client *order = client->split;
    if (order->batch && !order->batch->queue)
        send_batch(&order->batch->send);
    if (kw_split_count(client, KW_IN_AWAITED_BATCH))
        order->alone_until_ms = kw_now_ms(client->worker) + ALONE_MS;
    return !kw_split_count(client, KW_IN_AWAITED_BATCH);
}

static struct kw_batch *new_batch(struct kw_client *client, const struct kw_split_call *command,
                                  struct batch_scope scope, bool awaited)
{
    struct kw_worker *worker = client->worker;
    struct kw_batch *batch = worker->split->spare_batches;
    if (batch)
        worker->split->spare_batches = batch->next;
    else if (!(batch = calloc(1, sizeof *batch)))
        return NULL;
    kw_batch_clear(&batch->text);
    kw_buf_clear(&batch->ops);
    kw_buf_clear(&batch->calls);
    kw_buf_clear(&batch->out);
    kw_pool_ref(scope.pool);
    batch->scope = scope;
    batch->queue = NULL;
    batch->next = NULL;
    batch->db = client->db;
    batch->slot = kw_backend_slot(worker, kw_variant_key(command->call));
    batch->work = 0;
    batch->in_multi = kw_transaction_is_queuing(client);
    batch->awaited = awaited;
    batch->send.run = send_batch;
    batch->waiter.done = answered;
    return batch;
}

static struct kw_batch *shared_batch(struct kw_client *client, const struct kw_split_call *command,
                                     struct batch_scope scope)
{
    struct kw_split *split = client->worker->split;
    struct kw_batch_queue *queue;
    HASH_FIND(hh, split->batch_queues, &scope, sizeof scope, queue);
    if (queue && has_room(queue->last, FULL_WORK))
        return queue->last;
    struct kw_batch *batch = new_batch(client, command, scope, true);
    if (batch && queue) {
        batch->queue = queue;
        return queue->last = queue->last->next = batch;
    }
    if (batch && (queue = malloc(sizeof *queue))) {
        *queue = (struct kw_batch_queue){.scope = scope, .first = batch, .last = batch};
        HASH_ADD(hh, split->batch_queues, scope, sizeof scope, queue);
        if (queue->hh.tbl) {
            batch->queue = queue;
            kw_task_defer(client->worker, &batch->send);
            return batch;
        }
        free(queue);
    }
    if (batch)
        retire(batch);
    return NULL;
}

static bool may_wait(const struct kw_client *client)
{
    return !kw_split_owed(client) && !client->transaction &&
           kw_now_ms(client->worker) >= client->split->alone_until_ms;
}

static bool may_share(const struct kw_client *client, const struct kw_call *call)
{
    return may_wait(client) && kw_client_is_plain(client) && !client->order.in_flight &&
           !client->order.backlog.first && call->raw.len <= LARGEST_SHARED_CALL;
}

static struct kw_batch *batch_for(struct kw_client *client, const struct kw_split_call *command)
{
    struct batch_scope scope = scope_of(client, command);
    struct kw_batch *batch = client->split->batch;
    if (can_join(batch, scope, command->call) &&
        (batch->in_multi ? kw_transaction_join(client, command->call)
                         : !kw_transaction_is_queuing(client)))
        return batch;
    if (batch)
        kw_batches_leave(client);
    if (!scope.pool)
        return NULL;
    if (command->access < KW_SCRIPTS_SOME_KEYS || may_share(client, command->call))
        return shared_batch(client, command, scope);
    if ((batch = new_batch(client, command, scope, !scope.falls_back && may_wait(client))))
        kw_task_defer(client->worker, &batch->send);
    return batch;
}

static size_t work_of(const struct kw_client *client, const struct kw_split_call *command)
{
    const struct kw_call *call = command->call;
    size_t work =
        call->argc + call->raw.len / 256 + (command->variant->rare ? RARE_VARIANT_WORK : 0);
    if (command->variant->syntax != KW_VARIANT_WHOLE)
        return work;
    const struct kw_known *known = kw_known_find(client->worker->split, client->db, call->argv[1]);
    return work + (known ? (known->count + known->buckets) / 2 : 0);
}

/* If the transaction refuses the batch, it has been answered and is gone. */
static void take_place_in_transaction(struct kw_client *client, struct kw_batch *batch,
                                      const struct kw_call *call)
{
    struct kw_backend_request outbound = {KW_STR(""), .slot = batch->slot};
    kw_task_cancel(&batch->send);
    client->split->batch = NULL;
    if (kw_transaction_add(client, call, &outbound, &batch->waiter)) {
        kw_transaction_leave_open(client, &batch->send);
        client->split->batch = batch;
    }
}

void kw_batches_add(struct kw_client *client, const struct kw_split_call *command,
                    struct kw_waiter *to)
{
    const struct kw_call *call = command->call;
    const struct kw_variant *variant = command->variant;
    if (client->transaction && variant->effect == 'g' && !has_sent(client, SENT_GROWTH))
        declare_growth(client, kw_variant_key(call));
    struct kw_batch *batch = batch_for(client, command);
    struct batched_op *op =
        batch ? (struct batched_op *)kw_buf_reserve(&batch->ops, sizeof *op) : NULL;
    if (!op || !kw_buf_reserve(&batch->calls, call->raw.len))
        return kw_client_answer(client, to, KW_REPLY_NO_MEMORY);

    struct kw_batch_item item = {call, variant, .at_once = batch->in_multi || command->at_once};
    *op = (struct batched_op){
        .client = client,
        .to = kw_client_reply_slot(client, to),
        .call_len = call->raw.len,
        .key = kw_batch_add(&batch->text, &item),
        .shape = kw_variant_shape(variant, call, kw_client_resp(client)),
        .whole = variant->syntax == KW_VARIANT_WHOLE && !item.at_once,
        .as_proxy = command->access < KW_SCRIPTS_SOME_KEYS,
    };
    batch->ops.tail += sizeof *op;
    kw_buf_add(&batch->calls, call->raw);
    batch->work += work_of(client, command);

    client->split->batch = batch;
    kw_split_begin(client, batch->awaited ? KW_IN_AWAITED_BATCH : KW_IN_BATCH);
    if (batch->scope.falls_back) {
        kw_split_begin(client, KW_MAY_FALL_BACK);
        client->split->barriers[KW_MAY_FALL_BACK].keys |= kw_key_bit(kw_variant_key(call));
    }
    if (op->whole)
        kw_split_begin(client, KW_READING_WHOLE);
    if (variant->effect != 'r' && batch->queue)
        client->wrote |= kw_node_bit(kw_backend_node(client->worker, batch->slot));
    KW_METRIC(client->worker, split_commands)++;
    if (batch->in_multi && kw_buf_len(&batch->ops) == sizeof *op)
        take_place_in_transaction(client, batch, call);
}

void kw_batches_free(struct kw_split *split)
{
    for (struct kw_batch *batch; (batch = split->spare_batches);) {
        split->spare_batches = batch->next;
        free_batch(batch);
    }
}

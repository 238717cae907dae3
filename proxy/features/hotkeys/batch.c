#include "proxy/features/hotkeys/batch.h"

#include "protocol/write.h"
#include "proxy/conn/clients/window.h"
#include "proxy/features/hotkeys/hot_key.h"
#include "proxy/features/hotkeys/stage.h"

enum {
    AMPLE_READS = 256, /* a batch with this many different ones goes at once, so that sources work
                          side by side */
    MOST_READS = 4096,
    UNBOUNDED_REPLY_BYTES = KW_ROUND_PROMISED_BYTES / 32,
    NUMBER_BYTES = 64,
    DENIED_MS = 1000,
    /* A node's work, in reads: */
    WAKING_WORK = 12,
    FENCE_WORK = 3,
    MOST_WORK_OWED = 4 * MOST_READS
};

struct read {
    struct kw_client *client;
    struct kw_waiter *to;
    struct kw_read_entry *entry;
    uint32_t grant; /* as a bit, or 0 if it is for the key itself */
};

struct kw_read_batch {
    struct kw_offload *offload;
    struct kw_hot_source
        *source; /* NULL for a cache, and when it is the turn of the key's own node */
    bool resp3, sent, keepalive;
    struct read *reads;
    uint32_t count, capacity;

    struct kw_read_table distinct; /* asked of the source */
    struct kw_buf request;
    uint32_t unconfirmed; /* the grants that need the fence, as bits */
    uint32_t awaited;
    bool failed;
    uint64_t fence_us;
    struct kw_waiter fenced, fetched;
};

static void send_open_batches(struct kw_task *task);

static void schedule(struct kw_offload *offload)
{
    bool busy = offload->batches_out >= KW_MAX(offload->source_count, 1);
    if (!offload->hot_key || busy || !(offload->open[0] || offload->open[1]))
        return;
    uint64_t due_us = offload->sent_us + offload->gap_us, now_us = kw_clock_us();
    offload->send.run = send_open_batches;
    if (due_us > now_us && !offload->worker->stopping)
        kw_task_after(offload->worker, &offload->send, due_us - now_us);
    else
        kw_task_defer(offload->worker, &offload->send);
}

static void deliver(struct kw_read_batch *batch, const struct read *read)
{
    struct kw_offload *offload = batch->offload;
    struct kw_hot_client *state = read->client->hot;
    if (!batch->failed && read->grant && !(read->grant & batch->unconfirmed) &&
        read->entry->reply.ptr && state->batch) {
        offload->worker->metrics[offload->kind->served]++;
        kw_waiter_done(read->to, read->entry->reply);
    } else {
        state->batch = NULL;
        KW_METRIC(offload->worker, fallback_reads) += read->grant != 0;
        kw_offload_miss(offload, read->client, read->entry->call, read->to);
    }
}

static void finish(struct kw_read_batch *batch)
{
    for (uint32_t i = 0; i < batch->count; i++)
        deliver(batch, &batch->reads[i]);
    for (uint32_t i = 0; i < batch->count; i++) {
        batch->reads[i].client->hot->batch = NULL;
        kw_read_entry_unref(batch->reads[i].entry);
    }
    struct kw_offload *offload = batch->offload;
    offload->batches_out -= batch->sent && !batch->keepalive;
    schedule(offload);
    kw_read_table_clear(&batch->distinct);
    kw_buf_free(&batch->request);
    free(batch->reads);
    free(batch);
    kw_offload_unref(offload);
}

static void arrive(struct kw_read_batch *batch)
{
    if (!--batch->awaited)
        finish(batch);
}

static void read_grants(struct kw_read_batch *batch, struct kw_str replies)
{
    struct kw_offload *offload = batch->offload;
    for (uint32_t i = 0; i < offload->grant_count; i++) {
        if (!(batch->unconfirmed >> i & 1))
            continue;
        struct kw_grant *grant = &offload->grants[i];
        if (kw_str_equal(kw_value_next(&replies).raw, KW_REPLY_OK)) {
            batch->unconfirmed &= ~(1U << i);
            grant->confirmed_us = batch->fence_us;
        } else {
            grant->confirmed_us = 0;
            grant->denied_until_ms = kw_now_ms(offload->worker) + DENIED_MS;
        }
    }
}

static void on_fenced(struct kw_waiter *waiter, struct kw_str replies)
{
    struct kw_read_batch *batch = KW_CONTAINER(waiter, struct kw_read_batch, fenced);
    if (kw_offload_fenced(batch->offload, &replies, batch->fence_us))
        read_grants(batch, replies);
    else
        batch->failed = true;
    arrive(batch);
}

static void send_fence(struct kw_read_batch *batch)
{
    struct kw_offload *offload = batch->offload;
    batch->failed |= !offload->hot_key || !kw_offload_is_on_primary(offload);
    if (batch->failed || !(batch->unconfirmed || batch->keepalive))
        return;
    KW_SCOPED_BUF(commands);
    uint32_t count = kw_fence_write(&commands, &offload->watch) + batch->keepalive;
    for (uint32_t i = 0; i < offload->grant_count; i++) {
        if (batch->unconfirmed >> i & 1) {
            kw_buf_add(&commands, kw_buf_str(&offload->grants[i].check));
            count++;
        }
    }
    if (batch->keepalive)
        KW_WRITE_COMMAND(&commands, KW_STR("toucH"), offload->watch.key);
    batch->failed = commands.failed;
    if (batch->failed)
        return;
    KW_METRIC(offload->worker, fences)++;
    offload->primary_work += WAKING_WORK + FENCE_WORK;
    batch->fence_us = kw_clock_us();
    batch->awaited++;
    kw_link_send(offload->link, NULL, kw_buf_str(&commands), count, &batch->fenced);
}

/* Copies beside their key can be swapped away with it and back, which only a later fence shows. */
static bool fence_comes_last(const struct kw_offload *offload)
{
    return offload->relief == KW_RELIEF_COPIES && !offload->watch.clustered;
}

static void on_fetched(struct kw_waiter *waiter, struct kw_str replies)
{
    struct kw_read_batch *batch = KW_CONTAINER(waiter, struct kw_read_batch, fetched);
    struct kw_offload *offload = batch->offload;
    offload->reply_bytes /= 2;
    for (struct kw_read_entry *entry = batch->distinct.entries; entry; entry = entry->hh.next) {
        struct kw_value reply = kw_value_next(&replies);
        offload->reply_bytes = KW_MAX(offload->reply_bytes, reply.raw.len);
        /* A value in a stored form is opened only on its way from the key itself. */
        if (reply.type && !kw_reply_is_error(reply.raw) &&
            !kw_str_starts(reply.text, KW_STR(KW_STRING_MARK)))
            kw_read_table_fill(&batch->distinct, entry, reply.raw);
    }
    if (!kw_source_check_passed(replies, offload->relief == KW_RELIEF_REPLICAS)) {
        batch->failed = true;
        kw_source_suspend(offload, batch->source);
    }
    if (fence_comes_last(offload))
        send_fence(batch);
    arrive(batch);
}

static void send_to_source(struct kw_read_batch *batch)
{
    struct kw_hot_source *source = batch->source;
    struct kw_link *link = source->links[batch->resp3];
    uint32_t count = HASH_COUNT(batch->distinct.entries);
    source->work += WAKING_WORK + count;
    count += kw_source_check_write(&batch->request, kw_buf_str(&source->name),
                                   batch->offload->relief == KW_RELIEF_REPLICAS);
    batch->failed |= !link || batch->request.failed;
    if (batch->failed)
        return;
    batch->awaited++;
    kw_link_send(link, NULL, kw_buf_str(&batch->request), count, &batch->fetched);
}

static void send_batch(struct kw_read_batch *batch)
{
    struct kw_offload *offload = batch->offload;
    offload->open[batch->resp3] = NULL;
    offload->batches_out++;
    offload->sends++;
    offload->sent_us = kw_clock_us();
    batch->sent = true;
    if (batch->source)
        send_to_source(batch);
    else
        offload->primary_work += WAKING_WORK + batch->count;
    if (!batch->source || !fence_comes_last(offload))
        send_fence(batch);
    arrive(batch);
}

static void send_open_batches(struct kw_task *task)
{
    struct kw_offload *offload = kw_offload_ref(KW_CONTAINER(task, struct kw_offload, send));
    for (size_t i = 0; i < KW_COUNT(offload->open); i++)
        if (offload->open[i])
            send_batch(offload->open[i]);
    kw_offload_unref(offload);
}

void kw_read_batches_abandon(struct kw_offload *offload)
{
    kw_task_cancel(&offload->send);
    for (size_t i = 0; i < KW_COUNT(offload->open); i++) {
        struct kw_read_batch *batch = offload->open[i];
        offload->open[i] = NULL;
        if (batch) {
            batch->failed = true;
            finish(batch);
        }
    }
}

static struct kw_read_batch *batch_new(struct kw_offload *offload)
{
    struct kw_read_batch *batch = malloc(sizeof *batch);
    if (batch)
        *batch = (struct kw_read_batch){.offload = kw_offload_ref(offload),
                                        .awaited = 1, /* until all is sent */
                                        .fenced = {on_fenced},
                                        .fetched = {on_fetched}};
    return batch;
}

void kw_read_batch_keepalive(struct kw_offload *offload)
{
    struct kw_read_batch *batch = batch_new(offload);
    if (!batch)
        return;
    batch->keepalive = true;
    send_fence(batch);
    arrive(batch);
}

/* A source that was out for a while does not get all the work until it has caught up. */
static struct kw_hot_source *idlest_source(struct kw_offload *offload, bool resp3)
{
    struct kw_hot_source *end = offload->sources + offload->source_count, *idlest = NULL;
    uint64_t most = 0;
    for (struct kw_hot_source *source = offload->sources; source < end; source++) {
        most = KW_MAX(most, source->work);
        if (source->links[resp3] && (!idlest || source->work < idlest->work))
            idlest = source;
    }
    if (idlest && idlest->work + MOST_WORK_OWED < most)
        idlest->work = most - MOST_WORK_OWED;
    return idlest;
}

static struct kw_read_batch *open_batch(struct kw_offload *offload, bool resp3)
{
    if (offload->open[resp3] && HASH_COUNT(offload->open[resp3]->distinct.entries) >= AMPLE_READS)
        send_batch(offload->open[resp3]);
    if (offload->open[resp3] || !offload->hot_key)
        return offload->open[resp3];
    struct kw_hot_source *source = idlest_source(offload, resp3);
    struct kw_read_batch *batch =
        source || offload->relief == KW_RELIEF_CACHE ? batch_new(offload) : NULL;
    if (!batch)
        return NULL;
    bool primarys_turn = source && offload->relief == KW_RELIEF_COPIES &&
                         offload->watch.clustered && offload->primary_work < source->work;
    batch->source = primarys_turn ? NULL : source;
    batch->resp3 = resp3;
    return offload->open[resp3] = batch;
}

static struct kw_read_batch *enter_batch(struct kw_offload *offload, bool resp3)
{
    struct kw_read_batch *batch = open_batch(offload, resp3);
    if (!batch)
        return NULL;
    uint32_t gap_us = 0;
    if (offload->hot_key->usage.readers >= KW_MANY_READERS)
        gap_us =
            kw_batch_delay_join(&offload->delay, offload->sends + 1, kw_now_ms(offload->worker));
    if (!offload->send.queue || gap_us != offload->gap_us) {
        offload->gap_us = gap_us;
        schedule(offload);
    }
    return batch;
}

/* Takes over the reference to the answer. */
static void join(struct kw_read_batch *batch, struct kw_client *client, struct kw_read_entry *entry,
                 uint32_t grant, struct kw_waiter *to)
{
    if (entry && batch->count == batch->capacity) {
        uint32_t capacity = KW_MAX(2 * batch->capacity, 32);
        struct read *reads = realloc(batch->reads, capacity * sizeof *reads);
        batch->reads = reads ? reads : batch->reads;
        batch->capacity = reads ? capacity : batch->capacity;
    }
    if (entry && batch->count < batch->capacity) {
        batch->reads[batch->count++] =
            (struct read){client, kw_client_reply_slot(client, to), entry, grant};
        client->hot->batch = batch;
        return;
    }
    if (entry)
        kw_read_entry_unref(entry);
    kw_client_answer(client, to, KW_REPLY_NO_MEMORY);
}

void kw_read_batch_follow(struct kw_client *client, const struct kw_call *call,
                          struct kw_waiter *to)
{
    join(client->hot->batch, client, kw_read_entry_new(call), 0, to);
}

bool kw_read_batch_admits(const struct kw_read_batch *batch, const struct kw_call *call)
{
    return !batch->sent && batch->count < MOST_READS && call->command->flags & KW_REPEATABLE &&
           kw_call_arity_ok(call) && kw_str_equal(call->argv[1], batch->offload->watch.key);
}

static struct kw_read_entry *ask_source(struct kw_read_batch *batch, const struct kw_call *call)
{
    struct kw_read_entry *entry = kw_read_table_find(&batch->distinct, call);
    if (entry || !(entry = kw_read_table_add(&batch->distinct, call)))
        return entry;
    kw_write_array(&batch->request, call->argc);
    for (uint32_t i = 0; i < call->argc; i++)
        kw_write_bulk(&batch->request, i == 1 ? kw_buf_str(&batch->source->name) : call->argv[i]);
    return entry;
}

static struct kw_grant *grant_for(struct kw_offload *offload, const struct kw_client *client,
                                  const struct kw_command *command)
{
    struct kw_grant *grant = offload->grants, *end = grant + offload->grant_count;
    while (grant < end && (grant->pool_id != client->pool->id || grant->command != command))
        grant++;
    if (grant == end) {
        if (offload->grant_count == KW_MOST_GRANTS)
            return NULL;
        offload->grant_count++;
        *grant = (struct kw_grant){.pool_id = client->pool->id, .command = command};
        kw_right_write(&grant->check, kw_client_user(client), command, offload->watch.key);
    }
    return grant->check.failed || kw_now_ms(offload->worker) < grant->denied_until_ms ? NULL
                                                                                      : grant;
}

/* Whether all its earlier commands are answered. A stage that set `to` has taken a place for it. */
static bool is_caught_up(const struct kw_client *client, const struct kw_waiter *to)
{
    return client->pending == (to != NULL) && !client->order.in_flight &&
           !client->order.backlog.first;
}

/* Whether the last fence will do: it is recent enough, and was sent after the client's writes. */
static bool is_trusted(const struct kw_offload *offload, const struct kw_grant *grant,
                       struct kw_client *client, uint64_t staleness_ms, const struct kw_waiter *to)
{
    struct kw_hot_client *state = client->hot;
    uint64_t now_us = kw_clock_us(), generation = offload->worker->hot->generation;
    if (state->generation != generation) {
        if (is_caught_up(client, to))
            *state = (struct kw_hot_client){.generation = generation, .settled_us = now_us};
        return false;
    }
    return grant->confirmed_us > state->settled_us && now_us < offload->expires_us &&
           now_us < grant->confirmed_us + staleness_ms * 1000;
}

/* A source's replies come all at once, so a client gets few a batch of those that could be large.
 */
static size_t expected_bytes(const struct kw_offload *offload, const struct kw_call *call)
{
    const struct kw_command *command = call->command;
    bool picks_elements =
        command->id == KW_CMD_HGET || command->id == KW_CMD_HMGET || command->id == KW_CMD_LINDEX;
    bool gives_numbers =
        (command->type == KW_TYPE_SET || command->type == KW_TYPE_ZSET) && !command->returns;
    if (command->flags & KW_SHORT_REPLY || gives_numbers)
        return call->argc * (size_t)NUMBER_BYTES;
    if (picks_elements && offload->relief == KW_RELIEF_COPIES)
        return (call->argc - 2) * (offload->copies.walk.largest + NUMBER_BYTES);
    return KW_MAX(offload->reply_bytes, UNBOUNDED_REPLY_BYTES);
}

static bool take(struct kw_offload *offload, struct kw_client *client, const struct kw_call *call,
                 struct kw_read_entry *cached, uint32_t grant, bool trusted, struct kw_waiter *to)
{
    struct kw_read_batch *batch = client->hot->batch;
    if (!batch && is_caught_up(client, to))
        batch = enter_batch(offload, kw_client_resp(client) == 3);
    if (!batch || batch->offload != offload || batch->sent)
        return false;
    if (!cached && !batch->source) {
        join(batch, client, kw_read_entry_new(call), 0, to);
        return true;
    }
    struct kw_read_entry *entry = cached ? cached : ask_source(batch, call);
    kw_client_charge_reply(client, cached ? cached->reply.len : expected_bytes(offload, call));
    join(batch, client, entry ? kw_read_entry_ref(entry) : NULL, grant, to);
    batch->unconfirmed |= trusted ? 0 : grant;
    return true;
}

bool kw_read_batch_offer(struct kw_offload *offload, struct kw_client *client,
                         const struct kw_call *call, uint64_t staleness_ms, struct kw_waiter *to)
{
    struct kw_read_entry *cached = NULL;
    if (offload->relief == KW_RELIEF_CACHE) {
        cached = kw_read_table_find(&offload->cache.tables[kw_client_resp(client) == 3], call);
        if (!cached || !cached->reply.ptr)
            return false;
        cached->used = true;
        offload->cache.hits++;
    } else if (!offload->source_count || !kw_passes_below(KW_STAGE_HOTKEYS, client, call)) {
        return false;
    }
    struct kw_grant *grant = grant_for(offload, client, call->command);
    if (!grant || (!client->hot && !(client->hot = calloc(1, sizeof *client->hot))))
        return false;
    bool trusted = staleness_ms && is_trusted(offload, grant, client, staleness_ms, to);
    if (trusted && cached && !client->hot->batch) {
        KW_METRIC(offload->worker, cached_reads)++;
        kw_client_charge_reply(client, cached->reply.len);
        kw_client_answer(client, to, cached->reply);
        return true;
    }
    /* Sending a full batch may end the offload. */
    kw_offload_ref(offload);
    bool taken = take(offload, client, call, cached, 1U << (grant - offload->grants), trusted, to);
    kw_offload_unref(offload);
    return taken;
}

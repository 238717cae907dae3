#include "proxy/features/hotkeys/batch.h"

#include "protocol/write.h"
#include "proxy/conn/clients/window.h"
#include "proxy/features/hotkeys/hot_key.h"
#include "proxy/pipeline/rights.h"

#include <assert.h>

enum {
    MOST_DISTINCT_READS = 256, /* then a batch goes at once, so that sources work side by side */
    MOST_READS = 4096,
    UNBOUNDED_REPLY_BYTES = KW_ROUND_PROMISED_BYTES / 32,
    NUMBER_BYTES = 64,
    DENIED_MS = 1000,
    /* A node's work, in reads: */
    WAKING_WORK = 12,
    FENCE_WORK = 3,
    MOST_WORK_OWED = 4 * MOST_READS
};

struct waiting_read {
    struct kw_client *client;
    struct kw_waiter *to;
    struct kw_read_entry *entry;
    uint32_t grant; /* as a bit, or 0 if it is for the key itself */
};

struct kw_read_batch {
    struct kw_offload *offload;
    struct kw_hot_source *source; /* NULL for a cache, or when the key's own node is to answer */
    bool resp3, sent, keepalive;
    struct waiting_read *reads;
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

static void leave(struct kw_read_batch *batch, struct kw_client *client)
{
    if (client->hot->batch != batch)
        return;
    client->hot->batch = NULL;
    kw_barrier_lower(&client->hot->barrier);
}

static void deliver(struct kw_read_batch *batch, const struct waiting_read *read)
{
    struct kw_offload *offload = batch->offload;
    struct kw_client *client = read->client;
    if (!batch->failed && read->grant && !(read->grant & batch->unconfirmed) &&
        read->entry->reply.ptr && client->hot->batch == batch) {
        offload->worker->metrics[offload->kind->served]++;
        return kw_waiter_done(read->to, read->entry->reply);
    }
    leave(batch, client);
    KW_METRIC(offload->worker, fallback_reads) += read->grant != 0;
    struct kw_request request =
        kw_request_retaken(KW_STAGE_HOTKEYS, client, read->entry->call, read->to);
    if (kw_offload_miss(offload, &request) == KW_NEXT)
        kw_send_below(KW_STAGE_HOTKEYS, client, request.call, kw_request_take(&request));
}

static void finish(struct kw_read_batch *batch)
{
    for (uint32_t i = 0; i < batch->count; i++)
        deliver(batch, &batch->reads[i]);
    for (uint32_t i = 0; i < batch->count; i++) {
        leave(batch, batch->reads[i].client);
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

static void count_down(struct kw_read_batch *batch)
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
        if (kw_permission_read(&replies, NULL) == KW_PERMISSION_GRANTED) {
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
    struct kw_offload *offload = batch->offload;
    int64_t ttl_ms;
    if (offload->hot_key && kw_fence_held(&offload->watch, &replies, &ttl_ms)) {
        offload->fenced_us = batch->fence_us;
        offload->expires_us =
            ttl_ms < 0 ? UINT64_MAX : batch->fence_us + (uint64_t)KW_MIN(ttl_ms, UINT32_MAX) * 1000;
        read_grants(batch, replies);
    } else {
        kw_offload_invalidate(offload);
        batch->failed = true;
    }
    count_down(batch);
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

/* On one Redis, SWAPDB can take the copies away and bring them back. Only a later fence shows it.
 */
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
        /* Only a read of the key itself gets a compressed value decompressed. */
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
    count_down(batch);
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
    count_down(batch);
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
    count_down(batch);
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
    if (offload->open[resp3] &&
        HASH_COUNT(offload->open[resp3]->distinct.entries) >= MOST_DISTINCT_READS)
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

/* Times the open batches for one more client. */
static void count_client(struct kw_offload *offload)
{
    uint32_t gap_us = 0;
    if (offload->hot_key->usage.readers >= KW_MANY_READERS)
        gap_us =
            kw_batch_delay_join(&offload->delay, offload->sends + 1, kw_now_ms(offload->worker));
    if (!offload->send.queue || gap_us != offload->gap_us) {
        offload->gap_us = gap_us;
        schedule(offload);
    }
}

static bool admits(struct kw_barrier *barrier, const struct kw_call *call)
{
    const struct kw_read_batch *batch = KW_CONTAINER(barrier, struct kw_hot_client, barrier)->batch;
    return !batch->sent && batch->count < MOST_READS &&
           kw_call_reads_key(call, batch->offload->watch.key);
}

static bool make_room(struct kw_read_batch *batch)
{
    if (batch->count < batch->capacity)
        return true;
    uint32_t capacity = KW_MAX(2 * batch->capacity, 32);
    struct waiting_read *reads = realloc(batch->reads, capacity * sizeof *reads);
    if (reads) {
        batch->reads = reads;
        batch->capacity = capacity;
    }
    return reads;
}

/* Without a `shared` entry, the read is for the key itself. */
static enum kw_verdict join(struct kw_read_batch *batch, struct kw_request *request,
                            struct kw_read_entry *shared, uint32_t grant)
{
    struct kw_client *client = request->client;
    struct kw_hot_client *state = client->hot;
    assert(!state->batch || state->batch == batch);
    struct kw_read_entry *entry = NULL;
    if (make_room(batch))
        entry = shared ? shared : kw_read_entry_new(request->call);
    if (!entry)
        return kw_request_answer(request, KW_REPLY_NO_MEMORY);
    entry->refs += shared != NULL;
    batch->reads[batch->count++] = (struct waiting_read){
        client, kw_client_reply_slot(client, kw_request_take(request)), entry, shared ? grant : 0};
    if (!state->batch) {
        /* No later read may pass either, or it could see an older state of Redis than this one. */
        state->barrier =
            (struct kw_barrier){.keys = KW_EVERY_KEY, .access = KW_ACCESS_WRITES, .admits = admits};
        kw_barrier_raise(&state->barrier, client);
        state->batch = batch;
    }
    return KW_TAKEN;
}

enum kw_verdict kw_read_batch_follow(struct kw_request *request)
{
    return join(request->client->hot->batch, request, NULL, 0);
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
        kw_permission_write_for_key(&grant->check, kw_client_user(client), command,
                                    offload->watch.key);
    }
    return grant->check.failed || kw_now_ms(offload->worker) < grant->denied_until_ms ? NULL
                                                                                      : grant;
}

/* Whether the last fence will do: it is recent enough, and was sent after the client's writes. */
static bool may_skip_fence(const struct kw_offload *offload, const struct kw_grant *grant,
                           const struct kw_request *request, uint64_t staleness_ms)
{
    struct kw_hot_client *state = request->client->hot;
    uint64_t now_us = kw_clock_us(), generation = offload->worker->hot->generation;
    if (state->generation != generation && kw_request_is_first(request)) {
        state->generation = generation;
        state->settled_us = now_us;
    }
    return state->generation == generation && grant->confirmed_us > state->settled_us &&
           now_us < offload->expires_us && now_us < grant->confirmed_us + staleness_ms * 1000;
}

/* A source's replies come all at once, so their size must be charged to the client beforehand. */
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

static bool take(struct kw_offload *offload, struct kw_request *request,
                 struct kw_read_entry *entry, uint32_t grant, bool fenced)
{
    struct kw_client *client = request->client;
    struct kw_read_batch *batch = client->hot->batch;
    if (!batch && kw_request_is_first(request) &&
        (batch = open_batch(offload, kw_client_resp(client) == 3)))
        count_client(offload);
    if (!batch || batch->offload != offload || batch->sent)
        return false;
    if (entry)
        kw_client_charge_reply(client, entry->reply.len);
    else if (batch->source && (entry = ask_source(batch, request->call)))
        kw_client_charge_reply(client, expected_bytes(offload, request->call));
    batch->unconfirmed |= entry && !fenced ? grant : 0;
    join(batch, request, entry, grant);
    return true;
}

bool kw_read_batch_offer(struct kw_offload *offload, struct kw_request *request,
                         uint64_t staleness_ms)
{
    struct kw_client *client = request->client;
    const struct kw_call *call = request->call;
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
    bool fenced = staleness_ms && may_skip_fence(offload, grant, request, staleness_ms);
    if (fenced && cached && !client->hot->batch) {
        KW_METRIC(offload->worker, cached_reads)++;
        kw_client_charge_reply(client, cached->reply.len);
        kw_request_answer(request, cached->reply);
        return true;
    }
    /* Sending a full batch may end the offload. */
    kw_offload_ref(offload);
    bool taken = take(offload, request, cached, 1U << (grant - offload->grants), fenced);
    kw_offload_unref(offload);
    return taken;
}

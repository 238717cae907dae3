/* An offload made of the replies that clients got after the watch began. */
#include "proxy/features/hotkeys/hot_key.h"
#include "proxy/runtime/server.h"

enum {
    MOST_ANSWERS = 65536, /* so that dropping them all is quick */
    SWEPT_A_TICK = 1024,
    TRIAL_MS = 3000,
    LEAST_TRIAL_MISSES = 1000,
    AFTER_FAILED_TRIAL_MS = 60000
};

struct lesson {
    struct kw_waiter waiter;
    struct kw_waiter *to;
    struct kw_offload *offload;
    struct kw_read_table *table;
    struct kw_read_entry *entry; /* in `answers` for as long as the offload lasts */
};

static bool has_room(const struct kw_worker *worker, size_t bytes)
{
    uint64_t share = worker->config->proxy.hot_cache_size / worker->server->threads;
    return KW_METRIC(worker, cache_bytes) + bytes <= share;
}

static void account(struct kw_offload *offload)
{
    struct kw_cache *cache = &offload->cache;
    size_t bytes = cache->tables[0].bytes + cache->tables[1].bytes;
    KW_METRIC(offload->worker, cache_bytes) += bytes - cache->bytes;
    cache->bytes = bytes;
}

static void learn(const struct lesson *lesson, struct kw_str reply)
{
    struct kw_offload *offload = lesson->offload;
    bool fits = has_room(offload->worker, reply.len);
    offload->cache.full |= !fits;
    if (fits && !kw_reply_is_error(reply))
        kw_read_table_fill(lesson->table, lesson->entry, reply);
    if (!lesson->entry->reply.ptr)
        kw_read_table_drop(lesson->table, lesson->entry);
    account(offload);
}

static void on_reply(struct kw_waiter *waiter, struct kw_str reply)
{
    struct lesson lesson = *KW_CONTAINER(waiter, struct lesson, waiter);
    free(waiter);
    if (lesson.offload->hot_key)
        learn(&lesson, reply);
    kw_offload_unref(lesson.offload);
    kw_waiter_done(lesson.to, reply);
}

struct kw_waiter *kw_cache_learn(struct kw_offload *offload, struct kw_client *client,
                                 const struct kw_call *call, struct kw_waiter *to)
{
    struct kw_read_table *table = &offload->cache.tables[kw_client_resp(client) == 3];
    if (kw_read_table_find(table, call))
        return to;
    offload->cache.misses++;
    if (HASH_COUNT(table->entries) >= MOST_ANSWERS || !has_room(offload->worker, call->raw.len)) {
        offload->cache.full = true;
        return to;
    }
    struct lesson *lesson = malloc(sizeof *lesson);
    struct kw_read_entry *entry = lesson ? kw_read_table_add(table, call) : NULL;
    if (!entry) {
        free(lesson);
        return to;
    }
    account(offload);
    *lesson = (struct lesson){
        {on_reply}, kw_client_reply_slot(client, to), kw_offload_ref(offload), table, entry};
    return &lesson->waiter;
}

static void judge(struct kw_offload *offload)
{
    struct kw_cache *cache = &offload->cache;
    uint64_t now_ms = kw_now_ms(offload->worker);
    if (now_ms < KW_MAX(cache->judged_ms, offload->started_ms) + TRIAL_MS)
        return;
    /* The first stretch is for filling it. */
    bool futile = cache->judged_ms && cache->misses > KW_MAX(cache->hits, LEAST_TRIAL_MISSES);
    cache->hits = cache->misses = 0;
    cache->judged_ms = now_ms;
    if (futile && offload->hot_key->rule->hot_action == KW_HOT_AUTO)
        kw_offload_give_up(offload, AFTER_FAILED_TRIAL_MS,
                           "the reads differ too much, or are too large, for the cache",
                           (struct kw_str){0});
}

static void tick(struct kw_offload *offload)
{
    struct kw_cache *cache = &offload->cache;
    if (cache->bytes && !has_room(offload->worker, 0) && !cache->full) {
        /* The budget may have been lowered. */
        kw_offload_end(offload);
        return;
    }
    for (size_t i = 0; cache->full && i < KW_COUNT(cache->tables); i++)
        kw_read_table_sweep(&cache->tables[i], SWEPT_A_TICK);
    cache->full = false;
    account(offload);
    judge(offload);
}

static void end(struct kw_offload *offload)
{
    kw_read_table_clear(&offload->cache.tables[0]);
    kw_read_table_clear(&offload->cache.tables[1]);
    account(offload);
}

const struct kw_offload_kind kw_cache_kind = {
    .tick = tick, .end = end, .served = KW_METRIC_cached_reads};

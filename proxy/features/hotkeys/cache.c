/* An offload that caches the replies to reads that were sent after the key was first watched. */
#include "proxy/features/hotkeys/hot_key.h"
#include "proxy/runtime/server.h"

enum {
    MOST_ENTRIES = 65536, /* so that dropping them all is quick */
    SWEPT_A_TICK = 1024,
    TRIAL_MS = 3000,
    LEAST_TRIAL_MISSES = 1000,
    AFTER_FAILED_TRIAL_MS = 60000
};

/* Puts the reply to a miss in the cache. */
struct cache_fill {
    struct kw_observer observer;
    struct kw_offload *offload;
    struct kw_read_table *table;
    struct kw_read_entry *entry; /* in `table` for as long as the offload lasts */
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

static struct kw_str store_reply(struct kw_observer *observer, struct kw_str reply,
                                 struct kw_buf *scratch KW_UNUSED)
{
    const struct cache_fill *fill = (struct cache_fill *)observer;
    struct kw_offload *offload = fill->offload;
    if (offload->hot_key) {
        bool fits = has_room(offload->worker, reply.len);
        offload->cache.full |= !fits;
        if (fits && !kw_reply_is_error(reply))
            kw_read_table_fill(fill->table, fill->entry, reply);
        if (!fill->entry->reply.ptr)
            kw_read_table_drop(fill->table, fill->entry);
        account(offload);
    }
    kw_offload_unref(offload);
    return reply;
}

void kw_cache_miss(struct kw_offload *offload, struct kw_request *request)
{
    const struct kw_call *call = request->call;
    struct kw_read_table *table = &offload->cache.tables[kw_client_resp(request->client) == 3];
    if (kw_read_table_find(table, call))
        return;
    offload->cache.misses++;
    bool fits =
        HASH_COUNT(table->entries) < MOST_ENTRIES && has_room(offload->worker, call->raw.len);
    offload->cache.full |= !fits;
    struct kw_read_entry *entry = fits ? kw_read_table_add(table, call) : NULL;
    if (!entry)
        return;
    struct cache_fill *fill = kw_request_observe(request, sizeof *fill, store_reply);
    if (fill)
        *fill = (struct cache_fill){fill->observer, kw_offload_ref(offload), table, entry};
    else
        kw_read_table_drop(table, entry);
    account(offload);
}

static void check_hit_rate(struct kw_offload *offload)
{
    struct kw_cache *cache = &offload->cache;
    uint64_t now_ms = kw_now_ms(offload->worker);
    if (now_ms < KW_MAX(cache->judged_ms, offload->started_ms) + TRIAL_MS)
        return;
    /* The first interval is for filling it. */
    bool futile = cache->judged_ms && cache->misses > KW_MAX(cache->hits, LEAST_TRIAL_MISSES);
    cache->hits = cache->misses = 0;
    cache->judged_ms = now_ms;
    if (futile && offload->hot_key->rule->hot_action == KW_HOT_AUTO)
        kw_offload_give_up(offload, AFTER_FAILED_TRIAL_MS,
                           "the reads differ too much, or are too large, for the cache");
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
    check_hit_rate(offload);
}

static void end(struct kw_offload *offload)
{
    kw_read_table_clear(&offload->cache.tables[0]);
    kw_read_table_clear(&offload->cache.tables[1]);
    account(offload);
}

const struct kw_offload_kind kw_cache_kind = {
    .tick = tick, .end = end, .served = KW_METRIC_cached_reads};

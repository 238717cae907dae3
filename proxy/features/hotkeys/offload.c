#include "proxy/features/hotkeys/offload.h"

#include "proxy/features/hotkeys/batch.h"
#include "proxy/features/hotkeys/hot_key.h"
#include "proxy/pipeline/query.h"

#include <assert.h>

enum {
    AFTER_LOSS_MS = 250,
    AFTER_REFUSAL_MS = 10000,
    AFTER_UNFIT_VALUE_MS = 2000,
    SUSPEND_MS = 500
};

/* Keeps the offload valid until Redis has answered. */
struct offload_query {
    struct kw_waiter waiter;
    struct kw_offload *offload;
    kw_offload_reply_fn *done;
    struct kw_hot_source *probed; /* for a probe, which has no `done` */
    bool resp3;
};

void kw_offload_unref(struct kw_offload *offload)
{
    if (--offload->refs)
        return;
    for (uint32_t i = 0; i < offload->grant_count; i++)
        kw_buf_free(&offload->grants[i].check);
    for (uint32_t i = 0; i < KW_MOST_SOURCES; i++)
        kw_buf_free(&offload->sources[i].name);
    free(offload);
}

void kw_offload_end(struct kw_offload *offload)
{
    if (!offload->hot_key)
        return;
    if (offload->kind->end)
        offload->kind->end(offload);
    offload->hot_key->offload = NULL;
    offload->hot_key = NULL;
    offload->worker->hot->offloads--;
    kw_read_batches_abandon(offload);
    kw_offload_unref(offload);
}

void kw_offload_invalidate(struct kw_offload *offload)
{
    if (!offload->hot_key)
        return;
    uint64_t now_ms = kw_now_ms(offload->worker);
    uint64_t ready_ms = offload->ready_ms ? offload->ready_ms : now_ms;
    kw_backoff_after_write(&offload->hot_key->backoff, offload->relief,
                           ready_ms - offload->started_ms, now_ms - offload->started_ms, now_ms);
    KW_METRIC(offload->worker, invalidations)++;
    kw_offload_end(offload);
}

static void end_and_pause(struct kw_offload *offload, enum kw_relief relief, uint64_t pause_ms,
                          const char *reason, struct kw_str reply)
{
    if (!offload->hot_key)
        return;
    KW_SCOPED_BUF(text);
    kw_buf_add(&text, kw_str_of(reason));
    if (kw_reply_is_error(reply)) {
        /* The rest of Redis's message may quote the key. */
        struct kw_str message = kw_value_of(reply).text;
        kw_buf_add(&text, KW_STR(" ("));
        kw_buf_add_escaped(&text, kw_str_cut(&message, ' '));
        kw_buf_add(&text, KW_STR(")"));
    }
    if (kw_reply_is_loss(reply))
        pause_ms = AFTER_LOSS_MS;
    kw_backoff_pause(&offload->hot_key->backoff, relief, kw_now_ms(offload->worker) + pause_ms,
                     kw_buf_str(&text));
    kw_offload_end(offload);
}

void kw_offload_give_up(struct kw_offload *offload, uint64_t pause_ms, const char *reason)
{
    end_and_pause(offload, offload->relief, pause_ms, reason, (struct kw_str){0});
}

void kw_offload_fail(struct kw_offload *offload, uint64_t pause_ms, const char *reason,
                     struct kw_str reply)
{
    end_and_pause(offload, offload->relief, pause_ms, reason, reply);
}

void kw_source_suspend(struct kw_offload *offload, struct kw_hot_source *source)
{
    source->links[0] = source->links[1] = NULL;
    source->retry_ms = kw_now_ms(offload->worker) + SUSPEND_MS;
}

void kw_offload_lose_link(struct kw_offload *offload, const struct kw_link *link)
{
    for (struct kw_hot_source *source = offload->sources;
         source < offload->sources + offload->source_count; source++)
        if (source->links[0] == link || source->links[1] == link)
            kw_source_suspend(offload, source);
    /* Before the watch is in place, on_watched gets the error and reports that. */
    if (link == offload->link)
        offload->link = NULL;
    if (!offload->link && offload->watched_us)
        end_and_pause(offload, KW_RELIEF_COUNT, AFTER_LOSS_MS,
                      "the connection that tracked the key was lost", (struct kw_str){0});
}

static void on_probed(struct kw_offload *offload, struct kw_hot_source *source, bool resp3,
                      struct kw_str replies)
{
    source->probing[resp3] = false;
    if (kw_first_error(replies).len) {
        kw_source_suspend(offload, source);
    } else if (offload->relief == KW_RELIEF_REPLICAS
                   ? kw_replica_is_ready(replies, &offload->replicas.offset)
                   : kw_source_check_passed(replies, false)) {
        source->links[resp3] = offload->worker->backend->replying;
        if (!offload->ready_ms)
            offload->ready_ms = kw_now_ms(offload->worker);
    }
}

static void on_answered(struct kw_waiter *waiter, struct kw_str replies)
{
    struct offload_query *query = KW_CONTAINER(waiter, struct offload_query, waiter);
    if (query->offload->hot_key && query->probed)
        on_probed(query->offload, query->probed, query->resp3, replies);
    else if (query->offload->hot_key)
        query->done(query->offload, replies);
    kw_offload_unref(query->offload);
    free(query);
}

/* NULL if the offload has ended, as it does when memory runs out. */
static struct offload_query *new_query(struct kw_offload *offload, const struct kw_buf *commands,
                                       kw_offload_reply_fn *done)
{
    struct offload_query *query =
        offload->hot_key && !commands->failed ? malloc(sizeof *query) : NULL;
    if (query)
        *query = (struct offload_query){{on_answered}, kw_offload_ref(offload), .done = done};
    else
        kw_offload_give_up(offload, AFTER_LOSS_MS, "the proxy is out of memory");
    return query;
}

void kw_offload_ask(struct kw_offload *offload, const struct kw_hot_source *copy,
                    const struct kw_buf *commands, uint32_t count, kw_offload_reply_fn *done)
{
    struct offload_query *query = new_query(offload, commands, done);
    assert(!query || copy || offload->link);
    if (query && copy)
        kw_ask(kw_pool_of_proxy(offload->worker, offload->hot_key->info.db, 3),
               kw_buf_str(&copy->name), commands, count, &query->waiter);
    else if (query)
        kw_link_send(offload->link, NULL, kw_buf_str(commands), count, &query->waiter);
}

enum kw_verdict kw_offload_miss(struct kw_offload *offload, struct kw_request *request)
{
    if (offload->hot_key && offload->watched_us && offload->relief == KW_RELIEF_CACHE)
        kw_cache_miss(offload, request);
    if (!kw_passes_below(KW_STAGE_HOTKEYS, request->client, request->call))
        return KW_NEXT;
    return kw_read_shared(offload->source_count ? NULL : offload->hot_key, request);
}

bool kw_offload_serves(const struct kw_offload *offload)
{
    for (uint32_t i = 0; i < offload->source_count; i++)
        if (offload->sources[i].links[0] || offload->sources[i].links[1])
            return true;
    return offload->watched_us && offload->relief == KW_RELIEF_CACHE;
}

/* Clients are taken to read in RESP2 until one has been seen. */
static void probe(struct kw_offload *offload, struct kw_hot_source *source, bool resp3)
{
    struct kw_hot_key *hot_key = offload->hot_key;
    if (!hot_key || !(hot_key->read_in[resp3] || !(resp3 || hot_key->read_in[1])) ||
        source->links[resp3] || source->probing[resp3] ||
        kw_now_ms(offload->worker) < source->retry_ms)
        return;
    KW_SCOPED_BUF(commands);
    struct kw_str name = kw_buf_str(&source->name);
    bool is_copy = offload->relief == KW_RELIEF_COPIES;
    if (is_copy)
        source->node = kw_backend_node(offload->worker, kw_backend_slot(offload->worker, name));
    uint32_t count = is_copy ? kw_source_check_write(&commands, name, false)
                             : kw_replica_probe_write(&commands, &offload->watch);
    struct kw_link *link = kw_hot_link_to(hot_key, source->node,
                                          resp3 ? KW_HOT_LINK_READ_RESP3 : KW_HOT_LINK_READ_RESP2);
    struct offload_query *query = link ? new_query(offload, &commands, NULL) : NULL;
    if (!query)
        return kw_source_suspend(offload, source);
    query->probed = source;
    query->resp3 = resp3;
    source->probing[resp3] = true;
    kw_link_send(link, NULL, kw_buf_str(&commands), count, &query->waiter);
}

void kw_offload_probe_sources(struct kw_offload *offload)
{
    for (uint32_t i = 0; i < offload->source_count; i++) {
        probe(offload, &offload->sources[i], false);
        probe(offload, &offload->sources[i], true);
    }
}

bool kw_offload_is_on_primary(const struct kw_offload *offload)
{
    return offload->link && kw_backend_node(offload->worker, offload->slot) == offload->link->node;
}

void kw_offload_tick(struct kw_offload *offload)
{
    if (!offload->watched_us)
        return;
    if (!kw_offload_is_on_primary(offload))
        return kw_offload_end(offload);
    kw_offload_ref(offload);
    kw_read_batch_keepalive(offload);
    if (offload->hot_key)
        offload->kind->tick(offload);
    kw_offload_probe_sources(offload);
    kw_offload_unref(offload);
}

static void begin(struct kw_offload *offload)
{
    offload->watched_us = kw_clock_us();
    if (offload->relief == KW_RELIEF_CACHE)
        offload->ready_ms = kw_now_ms(offload->worker);
    offload->kind->tick(offload);
}

static void on_field_ttls(struct kw_offload *offload, struct kw_str replies)
{
    if (kw_field_ttls_possible(replies, offload->hot_key->info.db))
        end_and_pause(offload, KW_RELIEF_COUNT, AFTER_UNFIT_VALUE_MS,
                      "the hash may have fields with a TTL, whose lapse Redis does not announce",
                      kw_first_error(replies));
    else
        begin(offload);
}

static bool is_transient(struct kw_str error)
{
    static const char *const codes[] = {"MOVED", "ASK", "CLUSTERDOWN", "LOADING", "BUSY"};
    for (size_t i = 0; i < KW_COUNT(codes); i++)
        if (kw_reply_has_code(error, codes[i]))
            return true;
    return kw_reply_is_loss(error);
}

static void on_watched(struct kw_offload *offload, struct kw_str replies)
{
    struct kw_str error = kw_watch_read(&offload->watch, replies);
    if (error.len) {
        bool transient = is_transient(error);
        end_and_pause(offload, KW_RELIEF_COUNT, transient ? AFTER_LOSS_MS : AFTER_REFUSAL_MS,
                      transient
                          ? "the key cannot be tracked just now"
                          : "tracking needs Redis 7 and a proxy login that may read the key and "
                            "run CLIENT TRACKING, CLIENT INFO, WATCH and ACL DRYRUN",
                      error);
        return;
    }
    /* No read of a stream is repeatable, so this one is a split key's marker. */
    offload->hot_key->split = offload->watch.type == KW_TYPE_STREAM;
    if (offload->relief != KW_RELIEF_CACHE && offload->hot_key->split) {
        kw_offload_end(offload);
    } else if (offload->relief != KW_RELIEF_CACHE && !offload->watch.exists) {
        kw_offload_give_up(offload, AFTER_LOSS_MS, "the key does not exist");
    } else if (offload->watch.type == KW_TYPE_HASH) {
        KW_SCOPED_BUF(commands);
        uint32_t count = kw_field_ttls_write(&commands, offload->watch.key);
        kw_offload_ask(offload, NULL, &commands, count, on_field_ttls);
    } else {
        begin(offload);
    }
}

void kw_offload_start(struct kw_hot_key *hot_key, enum kw_relief relief)
{
    static const struct kw_offload_kind *const kinds[] = {[KW_RELIEF_CACHE] = &kw_cache_kind,
                                                          [KW_RELIEF_COPIES] = &kw_copies_kind,
                                                          [KW_RELIEF_REPLICAS] = &kw_replicas_kind};
    struct kw_worker *worker = hot_key->worker;
    int slot = kw_backend_slot(worker, hot_key->info.name);
    struct kw_link *link =
        kw_hot_link_to(hot_key, kw_backend_node(worker, slot), KW_HOT_LINK_WATCH);
    struct kw_offload *offload = link ? calloc(1, sizeof *offload) : NULL;
    if (!offload)
        return;
    hot_key->offload = offload;
    worker->hot->offloads++;
    offload->hot_key = hot_key;
    offload->worker = worker;
    offload->refs = 1;
    offload->relief = relief;
    offload->kind = kinds[relief];
    offload->started_ms = kw_now_ms(worker);
    offload->watch = (struct kw_watch){hot_key->info.name, worker->backend->clustered, false, 0};
    offload->slot = slot;
    offload->link = link;

    KW_SCOPED_BUF(commands);
    uint32_t count = kw_watch_write(&commands, &offload->watch);
    kw_offload_ask(offload, NULL, &commands, count, on_watched);
}

#include "proxy/features/hotkeys/offload.h"

#include "protocol/write.h"
#include "proxy/features/hotkeys/batch.h"
#include "proxy/features/hotkeys/hot_key.h"

enum {
    AFTER_LOSS_MS = 250,
    AFTER_REFUSAL_MS = 10000,
    AFTER_UNFIT_VALUE_MS = 2000,
    SUSPEND_MS = 500
};

struct question {
    struct kw_waiter waiter;
    struct kw_offload *offload;
    kw_offload_reply_fn *done;
    uint32_t tag;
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

void kw_offload_give_up(struct kw_offload *offload, uint64_t pause_ms, const char *reason,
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
    /* A watch that is being set up learns the cause from its waiter. */
    if (link == offload->link)
        offload->link = NULL;
    if (!offload->link && offload->watched_us)
        end_and_pause(offload, KW_RELIEF_COUNT, AFTER_LOSS_MS,
                      "the link that watched the key was lost", (struct kw_str){0});
}

static void on_answered(struct kw_waiter *waiter, struct kw_str replies)
{
    struct question question = *KW_CONTAINER(waiter, struct question, waiter);
    free(waiter);
    if (question.offload->hot_key)
        question.done(question.offload, replies, question.tag);
    kw_offload_unref(question.offload);
}

void kw_offload_ask(struct kw_offload *offload, struct kw_link *link, int slot,
                    const struct kw_buf *commands, uint32_t count, kw_offload_reply_fn *done,
                    uint32_t tag)
{
    if (!offload->hot_key)
        return;
    struct question *question = commands->failed ? NULL : malloc(sizeof *question);
    if (!question) {
        kw_offload_give_up(offload, AFTER_LOSS_MS, "the proxy is out of memory",
                           (struct kw_str){0});
        return;
    }
    *question = (struct question){{on_answered}, kw_offload_ref(offload), done, tag};
    struct kw_backend_request outbound = {
        .bytes = kw_buf_str(commands), .replies = count, .slot = slot};
    if (link)
        kw_link_send(link, NULL, outbound.bytes, count, &question->waiter);
    else
        kw_route_as(kw_pool_of_proxy(offload->worker, offload->hot_key->info.db, 3), &outbound,
                    &question->waiter);
}

bool kw_offload_fenced(struct kw_offload *offload, struct kw_str *replies, uint64_t sent_us)
{
    int64_t ttl_ms;
    if (!offload->hot_key || !kw_fence_held(&offload->watch, replies, &ttl_ms)) {
        kw_offload_invalidate(offload);
        return false;
    }
    offload->fenced_us = sent_us;
    offload->expires_us =
        ttl_ms < 0 ? UINT64_MAX : sent_us + (uint64_t)KW_MIN(ttl_ms, UINT32_MAX) * 1000;
    return true;
}

void kw_offload_distrust(struct kw_offload *offload)
{
    offload->expires_us = 0;
}

void kw_offload_miss(struct kw_offload *offload, struct kw_client *client,
                     const struct kw_call *call, struct kw_waiter *to)
{
    if (offload->hot_key && offload->watched_us && offload->relief == KW_RELIEF_CACHE)
        to = kw_cache_learn(offload, client, call, to);
    kw_read_shared(offload->source_count ? NULL : offload->hot_key, client, call, to);
}

bool kw_offload_serves(const struct kw_offload *offload)
{
    for (uint32_t i = 0; i < offload->source_count; i++)
        if (offload->sources[i].links[0] || offload->sources[i].links[1])
            return true;
    return offload->watched_us && offload->relief == KW_RELIEF_CACHE;
}

static void on_probed(struct kw_offload *offload, struct kw_str replies, uint32_t tag)
{
    struct kw_hot_source *source = &offload->sources[tag / 2];
    source->probing[tag % 2] = false;
    if (kw_first_error(replies).len) {
        kw_source_suspend(offload, source);
    } else if (offload->kind->probe_passed(offload, replies)) {
        source->links[tag % 2] = offload->worker->backend->replying;
        if (!offload->ready_ms)
            offload->ready_ms = kw_now_ms(offload->worker);
    }
}

static void probe(struct kw_offload *offload, uint32_t index, enum kw_hot_link_use use)
{
    struct kw_hot_source *source = &offload->sources[index];
    if (source->links[use] || source->probing[use] || kw_now_ms(offload->worker) < source->retry_ms)
        return;
    KW_SCOPED_BUF(commands);
    uint32_t count = offload->kind->write_probe(offload, source, &commands);
    struct kw_link *link = kw_hot_link_to(offload->hot_key, source->node, use);
    if (!link) {
        kw_source_suspend(offload, source);
        return;
    }
    source->probing[use] = true;
    kw_offload_ask(offload, link, KW_NO_SLOT, &commands, count, on_probed, index * 2 + use);
}

void kw_offload_probe_sources(struct kw_offload *offload)
{
    for (uint32_t i = 0; offload->hot_key && i < offload->source_count; i++) {
        const bool *read_in = offload->hot_key->read_in;
        bool resp2 = read_in[0] || !read_in[1], resp3 = read_in[1];
        if (resp2)
            probe(offload, i, KW_HOT_LINK_READ_RESP2);
        if (resp3 && offload->hot_key)
            probe(offload, i, KW_HOT_LINK_READ_RESP3);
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
    if (!kw_offload_is_on_primary(offload)) {
        kw_offload_end(offload);
        return;
    }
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

static void on_field_ttls(struct kw_offload *offload, struct kw_str replies, uint32_t tag KW_UNUSED)
{
    if (kw_field_ttls_possible(replies, offload->hot_key->info.db))
        end_and_pause(offload, KW_RELIEF_COUNT, AFTER_UNFIT_VALUE_MS,
                      "the hash may have fields with a TTL, whose lapse Redis does not announce",
                      kw_first_error(replies));
    else
        begin(offload);
}

static bool is_passing(struct kw_str error)
{
    static const char *const codes[] = {"MOVED", "ASK", "CLUSTERDOWN", "LOADING", "BUSY"};
    for (size_t i = 0; i < KW_COUNT(codes); i++)
        if (kw_reply_has_code(error, codes[i]))
            return true;
    return kw_reply_is_loss(error);
}

static void on_watched(struct kw_offload *offload, struct kw_str replies, uint32_t tag KW_UNUSED)
{
    struct kw_str error = kw_watch_read(&offload->watch, replies);
    if (error.len) {
        bool passing = is_passing(error);
        end_and_pause(offload, KW_RELIEF_COUNT, passing ? AFTER_LOSS_MS : AFTER_REFUSAL_MS,
                      passing
                          ? "the key cannot be watched just now"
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
        kw_offload_give_up(offload, AFTER_LOSS_MS, "the key does not exist", error);
    } else if (offload->watch.type == KW_TYPE_HASH) {
        KW_SCOPED_BUF(commands);
        uint32_t count = kw_field_ttls_write(&commands, offload->watch.key);
        kw_offload_ask(offload, offload->link, KW_NO_SLOT, &commands, count, on_field_ttls, 0);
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
    kw_offload_ask(offload, link, KW_NO_SLOT, &commands, count, on_watched, 0);
}

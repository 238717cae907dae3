#include "proxy/features/hotkeys/standin.h"

#include "protocol/write.h"
#include "proxy/features/hotkeys/relief.h"
#include "proxy/features/hotkeys/round.h"

enum {
    AFTER_LOSS_MS = 250,
    AFTER_REFUSAL_MS = 10000,
    AFTER_UNFIT_VALUE_MS = 2000,
    BENCH_MS = 500
};

struct question {
    struct kw_waiter waiter;
    struct kw_standin *standin;
    kw_standin_reply_fn *done;
    uint32_t tag;
};

void kw_standin_unref(struct kw_standin *standin)
{
    if (--standin->refs)
        return;
    for (uint32_t i = 0; i < standin->grant_count; i++)
        kw_buf_free(&standin->grants[i].check);
    for (uint32_t i = 0; i < KW_MOST_SOURCES; i++)
        kw_buf_free(&standin->sources[i].name);
    free(standin);
}

void kw_standin_end(struct kw_standin *standin)
{
    if (!standin->relief)
        return;
    if (standin->kind->end)
        standin->kind->end(standin);
    standin->relief->standin = NULL;
    standin->relief = NULL;
    standin->worker->hot->standins--;
    kw_rounds_abandon(standin);
    kw_standin_unref(standin);
}

void kw_standin_invalidate(struct kw_standin *standin)
{
    if (!standin->relief)
        return;
    uint64_t now_ms = kw_now_ms(standin->worker);
    uint64_t ready_ms = standin->ready_ms ? standin->ready_ms : now_ms;
    kw_setbacks_written(&standin->relief->setbacks, standin->step, ready_ms - standin->started_ms,
                        now_ms - standin->started_ms, now_ms);
    KW_METRIC(standin->worker, invalidations)++;
    kw_standin_end(standin);
}

static void end_and_bar(struct kw_standin *standin, enum kw_step step, uint64_t pause_ms,
                        const char *reason, struct kw_str reply)
{
    if (!standin->relief)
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
    kw_setbacks_bar(&standin->relief->setbacks, step, kw_now_ms(standin->worker) + pause_ms,
                    kw_buf_str(&text));
    kw_standin_end(standin);
}

void kw_standin_give_up(struct kw_standin *standin, uint64_t pause_ms, const char *reason,
                        struct kw_str reply)
{
    end_and_bar(standin, standin->step, pause_ms, reason, reply);
}

void kw_source_bench(struct kw_standin *standin, struct kw_hot_source *source)
{
    source->links[0] = source->links[1] = NULL;
    source->retry_ms = kw_now_ms(standin->worker) + BENCH_MS;
}

void kw_standin_lose_link(struct kw_standin *standin, const struct kw_link *link)
{
    for (struct kw_hot_source *source = standin->sources;
         source < standin->sources + standin->source_count; source++)
        if (source->links[0] == link || source->links[1] == link)
            kw_source_bench(standin, source);
    /* A watch that is being set up learns the cause from its waiter. */
    if (link == standin->link)
        standin->link = NULL;
    if (!standin->link && standin->watched_us)
        end_and_bar(standin, KW_STEP_COUNT, AFTER_LOSS_MS, "the link that watched the key was lost",
                    (struct kw_str){0});
}

static void on_answered(struct kw_waiter *waiter, struct kw_str replies)
{
    struct question question = *KW_CONTAINER(waiter, struct question, waiter);
    free(waiter);
    if (question.standin->relief)
        question.done(question.standin, replies, question.tag);
    kw_standin_unref(question.standin);
}

void kw_standin_ask(struct kw_standin *standin, struct kw_link *link, int slot,
                    const struct kw_buf *commands, uint32_t count, kw_standin_reply_fn *done,
                    uint32_t tag)
{
    if (!standin->relief)
        return;
    struct question *question = commands->failed ? NULL : malloc(sizeof *question);
    if (!question) {
        kw_standin_give_up(standin, AFTER_LOSS_MS, "the proxy is out of memory",
                           (struct kw_str){0});
        return;
    }
    *question = (struct question){{on_answered}, kw_standin_ref(standin), done, tag};
    struct kw_backend_request outbound = {
        .bytes = kw_buf_str(commands), .replies = count, .slot = slot};
    if (link)
        kw_link_send(link, NULL, outbound.bytes, count, &question->waiter);
    else
        kw_route_as(kw_pool_of_proxy(standin->worker, standin->relief->subject.db, 3), &outbound,
                    &question->waiter);
}

bool kw_standin_fenced(struct kw_standin *standin, struct kw_str *replies, uint64_t sent_us)
{
    int64_t ttl_ms;
    if (!standin->relief || !kw_fence_held(&standin->watch, replies, &ttl_ms)) {
        kw_standin_invalidate(standin);
        return false;
    }
    standin->fenced_us = sent_us;
    standin->expires_us =
        ttl_ms < 0 ? UINT64_MAX : sent_us + (uint64_t)KW_MIN(ttl_ms, UINT32_MAX) * 1000;
    return true;
}

void kw_standin_distrust(struct kw_standin *standin)
{
    standin->expires_us = 0;
}

void kw_standin_miss(struct kw_standin *standin, struct kw_client *client,
                     const struct kw_call *call, struct kw_waiter *to)
{
    if (standin->relief && standin->watched_us && standin->step == KW_STEP_CACHE)
        to = kw_cache_learn(standin, client, call, to);
    kw_read_shared(standin->source_count ? NULL : standin->relief, client, call, to);
}

bool kw_standin_serves(const struct kw_standin *standin)
{
    for (uint32_t i = 0; i < standin->source_count; i++)
        if (standin->sources[i].links[0] || standin->sources[i].links[1])
            return true;
    return standin->watched_us && standin->step == KW_STEP_CACHE;
}

static void on_probed(struct kw_standin *standin, struct kw_str replies, uint32_t tag)
{
    struct kw_hot_source *source = &standin->sources[tag / 2];
    source->probing[tag % 2] = false;
    if (kw_first_error(replies).len) {
        kw_source_bench(standin, source);
    } else if (standin->kind->probe_passed(standin, replies)) {
        source->links[tag % 2] = standin->worker->backend->replying;
        if (!standin->ready_ms)
            standin->ready_ms = kw_now_ms(standin->worker);
    }
}

static void probe(struct kw_standin *standin, uint32_t index, enum kw_line_use use)
{
    struct kw_hot_source *source = &standin->sources[index];
    if (source->links[use] || source->probing[use] || kw_now_ms(standin->worker) < source->retry_ms)
        return;
    KW_SCOPED_BUF(commands);
    uint32_t count = standin->kind->write_probe(standin, source, &commands);
    struct kw_link *link = kw_line_to(standin->relief, source->node, use);
    if (!link) {
        kw_source_bench(standin, source);
        return;
    }
    source->probing[use] = true;
    kw_standin_ask(standin, link, KW_NO_SLOT, &commands, count, on_probed, index * 2 + use);
}

void kw_standin_probe_sources(struct kw_standin *standin)
{
    for (uint32_t i = 0; standin->relief && i < standin->source_count; i++) {
        const bool *spoken = standin->relief->spoken;
        bool resp2 = spoken[0] || !spoken[1], resp3 = spoken[1];
        if (resp2)
            probe(standin, i, KW_LINE_READ_RESP2);
        if (resp3 && standin->relief)
            probe(standin, i, KW_LINE_READ_RESP3);
    }
}

bool kw_standin_is_home(const struct kw_standin *standin)
{
    return standin->link && kw_backend_node(standin->worker, standin->slot) == standin->link->node;
}

void kw_standin_tick(struct kw_standin *standin)
{
    if (!standin->watched_us)
        return;
    if (!kw_standin_is_home(standin)) {
        kw_standin_end(standin);
        return;
    }
    kw_standin_ref(standin);
    kw_round_send_upkeep(standin);
    if (standin->relief)
        standin->kind->tick(standin);
    kw_standin_probe_sources(standin);
    kw_standin_unref(standin);
}

static void begin(struct kw_standin *standin)
{
    standin->watched_us = kw_clock_us();
    if (standin->step == KW_STEP_CACHE)
        standin->ready_ms = kw_now_ms(standin->worker);
    standin->kind->tick(standin);
}

static void on_field_ttls(struct kw_standin *standin, struct kw_str replies, uint32_t tag KW_UNUSED)
{
    if (kw_field_ttls_possible(replies, standin->relief->subject.db))
        end_and_bar(standin, KW_STEP_COUNT, AFTER_UNFIT_VALUE_MS,
                    "the hash may have fields with a TTL, whose lapse Redis does not announce",
                    kw_first_error(replies));
    else
        begin(standin);
}

static bool is_passing(struct kw_str error)
{
    static const char *const codes[] = {"MOVED", "ASK", "CLUSTERDOWN", "LOADING", "BUSY"};
    for (size_t i = 0; i < KW_COUNT(codes); i++)
        if (kw_reply_has_code(error, codes[i]))
            return true;
    return kw_reply_is_loss(error);
}

static void on_watched(struct kw_standin *standin, struct kw_str replies, uint32_t tag KW_UNUSED)
{
    struct kw_str error = kw_watch_read(&standin->watch, replies);
    if (error.len) {
        bool passing = is_passing(error);
        end_and_bar(standin, KW_STEP_COUNT, passing ? AFTER_LOSS_MS : AFTER_REFUSAL_MS,
                    passing ? "the key cannot be watched just now"
                            : "tracking needs Redis 7 and a proxy login that may read the key and "
                              "run CLIENT TRACKING, CLIENT INFO, WATCH and ACL DRYRUN",
                    error);
        return;
    }
    /* No read of a stream is repeatable, so this one is a split key's marker. */
    standin->relief->split = standin->watch.type == KW_TYPE_STREAM;
    if (standin->step != KW_STEP_CACHE && standin->relief->split) {
        kw_standin_end(standin);
    } else if (standin->step != KW_STEP_CACHE && !standin->watch.exists) {
        kw_standin_give_up(standin, AFTER_LOSS_MS, "the key does not exist", error);
    } else if (standin->watch.type == KW_TYPE_HASH) {
        KW_SCOPED_BUF(commands);
        uint32_t count = kw_field_ttls_write(&commands, standin->watch.key);
        kw_standin_ask(standin, standin->link, KW_NO_SLOT, &commands, count, on_field_ttls, 0);
    } else {
        begin(standin);
    }
}

void kw_standin_start(struct kw_relief *relief, enum kw_step step)
{
    static const struct kw_standin_kind *const kinds[] = {[KW_STEP_CACHE] = &kw_cache_kind,
                                                          [KW_STEP_COPIES] = &kw_copies_kind,
                                                          [KW_STEP_REPLICAS] = &kw_replicas_kind};
    struct kw_worker *worker = relief->worker;
    int slot = kw_backend_slot(worker, relief->subject.name);
    struct kw_link *link = kw_line_to(relief, kw_backend_node(worker, slot), KW_LINE_WATCH);
    struct kw_standin *standin = link ? calloc(1, sizeof *standin) : NULL;
    if (!standin)
        return;
    relief->standin = standin;
    worker->hot->standins++;
    standin->relief = relief;
    standin->worker = worker;
    standin->refs = 1;
    standin->step = step;
    standin->kind = kinds[step];
    standin->started_ms = kw_now_ms(worker);
    standin->watch = (struct kw_watch){relief->subject.name, worker->backend->clustered, false, 0};
    standin->slot = slot;
    standin->link = link;

    KW_SCOPED_BUF(commands);
    uint32_t count = kw_watch_write(&commands, &standin->watch);
    kw_standin_ask(standin, link, KW_NO_SLOT, &commands, count, on_watched, 0);
}

/* A stand-in made of the replies that clients got after the watch began. */
#include "proxy/features/hotkeys/relief.h"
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
    struct kw_standin *standin;
    struct kw_answers *answers;
    struct kw_answer *answer; /* in `answers` for as long as the stand-in lasts */
};

static bool has_room(const struct kw_worker *worker, size_t bytes)
{
    uint64_t share = worker->config->proxy.hot_cache_size / worker->server->threads;
    return KW_METRIC(worker, cache_bytes) + bytes <= share;
}

static void account(struct kw_standin *standin)
{
    struct kw_cache *cache = &standin->cache;
    size_t bytes = cache->answers[0].bytes + cache->answers[1].bytes;
    KW_METRIC(standin->worker, cache_bytes) += bytes - cache->bytes;
    cache->bytes = bytes;
}

static void learn(const struct lesson *lesson, struct kw_str reply)
{
    struct kw_standin *standin = lesson->standin;
    bool fits = has_room(standin->worker, reply.len);
    standin->cache.full |= !fits;
    if (fits && !kw_reply_is_error(reply))
        kw_answers_fill(lesson->answers, lesson->answer, reply);
    if (!lesson->answer->reply.ptr)
        kw_answers_drop(lesson->answers, lesson->answer);
    account(standin);
}

static void on_reply(struct kw_waiter *waiter, struct kw_str reply)
{
    struct lesson lesson = *KW_CONTAINER(waiter, struct lesson, waiter);
    free(waiter);
    if (lesson.standin->relief)
        learn(&lesson, reply);
    kw_standin_unref(lesson.standin);
    kw_waiter_done(lesson.to, reply);
}

struct kw_waiter *kw_cache_learn(struct kw_standin *standin, struct kw_client *client,
                                 const struct kw_call *call, struct kw_waiter *to)
{
    struct kw_answers *answers = &standin->cache.answers[kw_client_resp(client) == 3];
    if (kw_answers_find(answers, call))
        return to;
    standin->cache.misses++;
    if (HASH_COUNT(answers->table) >= MOST_ANSWERS || !has_room(standin->worker, call->raw.len)) {
        standin->cache.full = true;
        return to;
    }
    struct lesson *lesson = malloc(sizeof *lesson);
    struct kw_answer *answer = lesson ? kw_answers_add(answers, call) : NULL;
    if (!answer) {
        free(lesson);
        return to;
    }
    account(standin);
    *lesson = (struct lesson){
        {on_reply}, kw_client_reply_slot(client, to), kw_standin_ref(standin), answers, answer};
    return &lesson->waiter;
}

static void judge(struct kw_standin *standin)
{
    struct kw_cache *cache = &standin->cache;
    uint64_t now_ms = kw_now_ms(standin->worker);
    if (now_ms < KW_MAX(cache->judged_ms, standin->started_ms) + TRIAL_MS)
        return;
    /* The first stretch is for filling it. */
    bool futile = cache->judged_ms && cache->misses > KW_MAX(cache->hits, LEAST_TRIAL_MISSES);
    cache->hits = cache->misses = 0;
    cache->judged_ms = now_ms;
    if (futile && standin->relief->rule->hot_action == KW_HOT_AUTO)
        kw_standin_give_up(standin, AFTER_FAILED_TRIAL_MS,
                           "the reads differ too much, or are too large, for the cache",
                           (struct kw_str){0});
}

static void tick(struct kw_standin *standin)
{
    struct kw_cache *cache = &standin->cache;
    if (cache->bytes && !has_room(standin->worker, 0) && !cache->full) {
        /* The budget may have been lowered. */
        kw_standin_end(standin);
        return;
    }
    for (size_t i = 0; cache->full && i < KW_COUNT(cache->answers); i++)
        kw_answers_sweep(&cache->answers[i], SWEPT_A_TICK);
    cache->full = false;
    account(standin);
    judge(standin);
}

static void end(struct kw_standin *standin)
{
    kw_answers_clear(&standin->cache.answers[0]);
    kw_answers_clear(&standin->cache.answers[1]);
    account(standin);
}

const struct kw_standin_kind kw_cache_kind = {
    .tick = tick, .end = end, .served = KW_METRIC_cached_reads};

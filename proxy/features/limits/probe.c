#include "proxy/features/limits/probe.h"

#include "policy/layout/marker.h"
#include "protocol/write.h"

struct probe_query {
    struct kw_query query; /* on the client's pool */
    struct kw_questions questions;
    struct kw_waiter *to;
    bool as_proxy, retried;
    struct kw_buf first_answers;
};

static bool holds_denial(struct kw_str answers)
{
    for (struct kw_value answer; (answer = kw_value_next(&answers)).type;)
        if (kw_reply_is_denial(answer.raw))
            return true;
    return false;
}

static kw_query_fn answered;

static void transmit(struct probe_query *probe)
{
    struct kw_pool *pool = probe->query.pool;
    KW_METRIC(pool->worker, probes) += probe->questions.count;
    kw_query_send_as(probe->as_proxy ? kw_pool_of_proxy(pool->worker, pool->db, 2) : pool,
                     probe->query.key, &probe->query, &probe->questions.commands,
                     probe->questions.count, answered);
}

static void answered(struct kw_query *query, struct kw_str answers)
{
    struct probe_query *probe = KW_CONTAINER(query, struct probe_query, query);
    bool denied = !probe->questions.only_as_client && holds_denial(answers);
    if (!probe->retried && (denied || kw_str_equal(answers, KW_REPLY_UNCERTAIN))) {
        kw_buf_add(&probe->first_answers, answers);
        probe->retried = true;
        probe->as_proxy ^= denied;
        return transmit(probe);
    }
    bool denied_again = probe->retried && kw_reply_is_denial(answers);
    kw_waiter_done(probe->to, denied_again ? kw_written(&probe->first_answers) : answers);
    kw_buf_free(&probe->first_answers);
    kw_buf_free(&probe->questions.commands);
}

void kw_probe_send(struct kw_pool *pool, struct kw_str key, struct kw_questions questions,
                   struct kw_waiter *waiter)
{
    struct probe_query *probe = kw_query_new(pool, key, sizeof *probe);
    if (!probe) {
        kw_buf_free(&questions.commands);
        return kw_waiter_done(waiter, KW_REPLY_NO_MEMORY);
    }
    probe->questions = questions;
    probe->to = waiter;
    probe->as_proxy = !questions.only_as_client && kw_probe_starts_as_proxy(pool);
    transmit(probe);
}

static void ask_size(struct kw_size_probe *probe);

static void got_type(struct kw_waiter *waiter, struct kw_str answer)
{
    struct kw_size_probe *probe = KW_CONTAINER(waiter, struct kw_size_probe, waiter);
    probe->failed = kw_reply_is_error(answer);
    probe->no_memory = kw_str_equal(answer, KW_REPLY_NO_MEMORY);
    probe->type = kw_key_type_named(kw_value_of(answer).text);
    if (kw_length_command(probe->type))
        ask_size(probe);
    else
        probe->done(probe);
}

static void ask_type(struct kw_size_probe *probe)
{
    struct kw_questions questions = {.count = 1};
    KW_WRITE_COMMAND(&questions.commands, KW_STR("type"), probe->key);
    probe->asked_type = true;
    probe->waiter.done = got_type;
    kw_probe_send(probe->pool, probe->key, questions, &probe->waiter);
}

static bool wants_bytes(const struct kw_size_probe *probe)
{
    return probe->with_bytes && probe->type != KW_TYPE_STRING;
}

static void got_marker(struct kw_waiter *waiter, struct kw_str answer)
{
    struct kw_size_probe *probe = KW_CONTAINER(waiter, struct kw_size_probe, waiter);
    struct kw_marker marker;
    probe->split = kw_marker_of_reply(answer, &marker) == KW_MARKER_OK;
    if (probe->split) {
        probe->type = marker.type;
        probe->size = (struct kw_size){marker.count, 0};
    }
    probe->done(probe);
}

static void got_size(struct kw_waiter *waiter, struct kw_str answers)
{
    struct kw_size_probe *probe = KW_CONTAINER(waiter, struct kw_size_probe, waiter);
    if (!probe->asked_type && kw_reply_has_code(answers, "WRONGTYPE"))
        return ask_type(probe);
    probe->no_memory = kw_str_equal(answers, KW_REPLY_NO_MEMORY);
    probe->failed = !kw_size_read(&answers, wants_bytes(probe), &probe->size);
    /* A split key is a stream with one entry, its marker. */
    if (!probe->asked_type || probe->type != KW_TYPE_STREAM || probe->size.length != 1)
        return probe->done(probe);
    struct kw_questions questions = {.count = 1};
    kw_marker_ask(&questions.commands, probe->key);
    waiter->done = got_marker;
    kw_probe_send(probe->pool, probe->key, questions, waiter);
}

static void ask_size(struct kw_size_probe *probe)
{
    struct kw_questions questions = {0};
    questions.count = kw_size_ask(&questions.commands, probe->type, probe->key, wants_bytes(probe));
    probe->waiter.done = got_size;
    kw_probe_send(probe->pool, probe->key, questions, &probe->waiter);
}

void kw_size_probe_start(struct kw_size_probe *probe, struct kw_pool *pool)
{
    probe->pool = pool;
    if (kw_length_command(probe->type))
        ask_size(probe);
    else
        ask_type(probe);
}

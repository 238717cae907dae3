#include "proxy/features/limits/probe.h"

#include "policy/layout/marker.h"
#include "protocol/write.h"

static bool holds_denial(struct kw_str answers)
{
    for (struct kw_value answer; (answer = kw_value_next(&answers)).type;)
        if (kw_reply_is_denial(answer.raw))
            return true;
    return false;
}

static void transmit(struct kw_probe *probe)
{
    struct kw_pool *pool = probe->pool;
    struct kw_backend_request outbound = {kw_buf_str(&probe->commands), probe->count,
                                          .slot = probe->slot};
    KW_METRIC(pool->worker, probes) += probe->count;
    kw_route_as(probe->as_proxy ? kw_pool_of_proxy(pool->worker, pool->db, 2) : pool, &outbound,
                &probe->waiter);
}

static void finish(struct kw_probe *probe, struct kw_str answers)
{
    kw_buf_free(&probe->commands);
    probe->only_as_client = false;
    probe->done(probe, answers);
}

static void answered(struct kw_waiter *waiter, struct kw_str answers)
{
    struct kw_probe *probe = KW_CONTAINER(waiter, struct kw_probe, waiter);
    bool denied = !probe->retried && !probe->only_as_client && holds_denial(answers);
    if (denied || (!probe->retried && kw_str_equal(answers, KW_REPLY_UNCERTAIN))) {
        kw_buf_add(&probe->first_answers, answers);
        probe->retried = true;
        probe->as_proxy ^= denied;
        transmit(probe);
        return;
    }
    KW_SCOPED_BUF(first);
    first = probe->first_answers;
    probe->first_answers = (struct kw_buf){0};
    if (probe->retried && kw_reply_is_denial(answers))
        answers = kw_written(&first);
    struct kw_pool *pool = probe->pool;
    finish(probe, answers);
    kw_pool_unref(pool);
}

void kw_probe_send(struct kw_probe *probe, struct kw_pool *pool, struct kw_str key)
{
    if (!pool || probe->commands.failed) {
        finish(probe, KW_REPLY_NO_MEMORY);
        return;
    }
    probe->waiter.done = answered;
    probe->pool = kw_pool_ref(pool);
    probe->slot = kw_backend_slot(pool->worker, key);
    probe->retried = false;
    probe->as_proxy = !probe->only_as_client && kw_probe_starts_as_proxy(pool);
    transmit(probe);
}

static void ask_size(struct kw_size_probe *measure, struct kw_pool *pool);

static void got_type(struct kw_probe *probe, struct kw_str answer)
{
    struct kw_size_probe *measure = KW_CONTAINER(probe, struct kw_size_probe, probe);
    measure->failed = kw_reply_is_error(answer);
    measure->type = kw_key_type_named(kw_value_of(answer).text);
    if (kw_length_command(measure->type))
        ask_size(measure, probe->pool);
    else
        measure->done(measure);
}

static void ask_type(struct kw_size_probe *measure, struct kw_pool *pool)
{
    measure->asked_type = true;
    measure->probe.done = got_type;
    measure->probe.count = 1;
    KW_WRITE_COMMAND(&measure->probe.commands, KW_STR("type"), measure->key);
    kw_probe_send(&measure->probe, pool, measure->key);
}

static bool wants_bytes(const struct kw_size_probe *measure)
{
    return measure->with_bytes && measure->type != KW_TYPE_STRING;
}

static void got_marker(struct kw_probe *probe, struct kw_str answer)
{
    struct kw_size_probe *measure = KW_CONTAINER(probe, struct kw_size_probe, probe);
    struct kw_marker marker;
    measure->split = kw_marker_of_reply(answer, &marker) == KW_MARKER_OK;
    if (measure->split) {
        measure->type = marker.type;
        measure->size = (struct kw_size){marker.count, 0};
    }
    measure->done(measure);
}

static void got_size(struct kw_probe *probe, struct kw_str answers)
{
    struct kw_size_probe *measure = KW_CONTAINER(probe, struct kw_size_probe, probe);
    if (!measure->asked_type && kw_reply_has_code(answers, "WRONGTYPE")) {
        ask_type(measure, probe->pool);
        return;
    }
    measure->failed = !kw_size_read(&answers, wants_bytes(measure), &measure->size);
    if (measure->asked_type && measure->type == KW_TYPE_STREAM && measure->size.length == 1) {
        probe->done = got_marker;
        probe->count = 1;
        kw_marker_ask(&probe->commands, measure->key);
        kw_probe_send(probe, probe->pool, measure->key);
    } else {
        measure->done(measure);
    }
}

static void ask_size(struct kw_size_probe *measure, struct kw_pool *pool)
{
    struct kw_probe *probe = &measure->probe;
    probe->done = got_size;
    probe->count = kw_size_ask(&probe->commands, measure->type, measure->key, wants_bytes(measure));
    kw_probe_send(probe, pool, measure->key);
}

void kw_size_probe_start(struct kw_size_probe *measure, struct kw_pool *pool)
{
    if (kw_length_command(measure->type))
        ask_size(measure, pool);
    else
        ask_type(measure, pool);
}

#include "proxy/features/limits/pending_check.h"

#include "policy/limits/reads.h"
#include "protocol/write.h"
#include "proxy/features/limits/checks.h"
#include "proxy/features/limits/records.h"

#include <assert.h>

enum {
    MOST_AHEAD = 1024,
    MOST_FRUITLESS = 32
};

struct key_measurement {
    struct kw_size_probe measure;
    struct kw_pending_check *pending;
    const struct kw_command *command;
    struct kw_estimate *estimate;
    struct kw_mark mark;
    uint64_t *length;
    char key[];
};

static void key_measured(struct kw_size_probe *measure)
{
    struct key_measurement *measurement = KW_CONTAINER(measure, struct key_measurement, measure);
    if (measurement->length) {
        *measurement->length =
            kw_read_accepts(measurement->command, measure->type) ? measure->size.length : 0;
        measurement->pending->unmeasured |= measure->failed;
        measurement->pending->no_memory |= measure->no_memory;
    }
    if (measurement->estimate) {
        if (!measure->failed)
            kw_estimate_measured(measurement->estimate, &measurement->mark, measure->type,
                                 measure->size, measure->with_bytes);
        kw_estimate_unpin(measurement->estimate);
    }
    kw_client_release(measurement->pending->client);
    free(measurement);
}

void kw_pending_check_measure(struct kw_pending_check *pending, const struct kw_command *command,
                              struct kw_str key, struct kw_estimate *estimate, uint64_t *length)
{
    enum kw_key_type type = command->type;
    struct kw_client *client = pending->client;
    struct key_measurement *measurement = malloc(sizeof *measurement + key.len);
    if (!measurement) {
        pending->unmeasured = pending->no_memory = true;
        if (estimate)
            kw_estimate_unpin(estimate);
        return;
    }
    bool with_bytes = kw_enforced_size(kw_client_rule(client, key), type).bytes != KW_UNLIMITED;
    *measurement = (struct key_measurement){
        {key_measured, {measurement->key, key.len}, type, .with_bytes = with_bytes},
        pending,
        command,
        estimate,
        .length = length};
    memcpy(measurement->key, key.ptr, key.len);
    if (estimate)
        measurement->mark = kw_estimate_mark(estimate, kw_now_ms(client->worker));
    kw_client_hold(client);
    kw_size_probe_start(&measurement->measure, kw_probe_pool(client, client->db));
}

/* For a command behind the one in hand. Returns whether a probe went out. */
static bool measure_ahead(struct kw_pending_check *pending, const struct kw_call *call)
{
    struct kw_client *client = pending->client;
    bool to_read = kw_read_needs_check(client, call);
    if (!to_read && !kw_growth_needs_check(client, call))
        return false;
    struct kw_str key = call->argv[kw_call_keys(call).first];
    struct kw_estimate *estimate = kw_pin_key(client, key);
    if (!estimate)
        return false;
    bool claimed = estimate != pending->estimate &&
                   kw_estimate_claim_probe(estimate, to_read, kw_now_ms(client->worker));
    const struct kw_key_writes *writes =
        claimed && client->transaction ? kw_transaction_writes(client, key) : &pending->alone;
    if (!claimed || !writes || writes->disturbed) {
        kw_estimate_unpin(estimate);
        return false;
    }
    kw_pending_check_measure(pending, call->command, key, estimate, NULL);
    return true;
}

static bool changes_scope(const struct kw_command *command)
{
    return command->id == KW_CMD_SELECT || command->id == KW_CMD_AUTH ||
           command->id == KW_CMD_HELLO || command->id == KW_CMD_RESET;
}

bool kw_pending_check_look_ahead(struct kw_pending_check *pending)
{
    struct kw_client *client = pending->client;
    struct kw_str rest = client->upcoming;
    struct kw_call call;
    if (!kw_limits_parse(client->worker, &rest, &call)) /* the command in hand */
        return false;
    bool probed = false;
    for (int seen = 0, fruitless = 0; seen < MOST_AHEAD && fruitless < MOST_FRUITLESS; seen++) {
        if (!kw_limits_parse(client->worker, &rest, &call) || changes_scope(call.command))
            break;
        fruitless = measure_ahead(pending, &call) ? 0 : fruitless + 1;
        probed |= !fruitless;
    }
    return probed;
}

static void keep_answers(struct kw_waiter *waiter, struct kw_str answers)
{
    struct kw_pending_check *pending = KW_CONTAINER(waiter, struct kw_pending_check, waiter);
    kw_buf_clear(&pending->answers);
    kw_buf_add(&pending->answers, answers);
    pending->answered = true;
    pending->no_memory |= kw_str_equal(kw_written(&pending->answers), KW_REPLY_NO_MEMORY);
    kw_client_release(pending->client);
}

void kw_pending_check_ask(struct kw_pending_check *pending, struct kw_str key,
                          struct kw_questions questions)
{
    struct kw_client *client = pending->client;
    kw_client_hold(client);
    pending->waiter.done = keep_answers;
    kw_probe_send(kw_probe_pool(client, client->db), key, questions, &pending->waiter);
}

bool kw_pending_check_may_probe(struct kw_pending_check *pending, const struct kw_call *call)
{
    /* A throttled flood must not reach Redis as probes instead. */
    pending->decided = kw_throttle_would_refuse(pending->client, call, &pending->breach);
    return !pending->decided && kw_client_idle(pending->client);
}

void kw_pending_check_give_up(struct kw_pending_check *pending)
{
    if (!pending->no_memory)
        kw_record_unchecked(pending->client);
    pending->decided = true;
}

struct kw_pending_check *kw_pending_check_of(struct kw_request *request)
{
    struct kw_client *client = request->client;
    if (!client->limits)
        client->limits = calloc(1, sizeof *client->limits);
    struct kw_pending_check *pending =
        client->limits ? kw_request_state(request, KW_STAGE_LIMITS, sizeof *pending) : NULL;
    if (pending)
        pending->client = client;
    else
        kw_client_close(client);
    return pending;
}

void kw_pending_check_release(KW_UNUSED struct kw_request *request, void *state)
{
    struct kw_pending_check *pending = state;
    assert(!pending->pause.queue);
    if (pending->estimate) {
        kw_estimate_settle(pending->estimate, pending->reserved, (struct kw_size){0});
        kw_estimate_unpin(pending->estimate);
    }
    kw_key_writes_restart(&pending->alone);
    kw_buf_free(&pending->answers);
    free(pending->lengths);
}

#include "proxy/admission/inquiry.h"

#include "policy/admission/reads.h"
#include "proxy/admission/gates.h"
#include "proxy/admission/records.h"
#include "proxy/admission/throttle.h"

enum {
    MOST_AHEAD = 1024,
    MOST_FRUITLESS = 32
};

struct errand {
    struct kw_measure measure;
    struct kw_inquiry *inquiry;
    const struct kw_command *command;
    struct kw_estimate *estimate;
    struct kw_mark mark;
    uint64_t *length;
    char key[];
};

static void errand_done(struct kw_measure *measure)
{
    struct errand *errand = KW_CONTAINER(measure, struct errand, measure);
    if (errand->length) {
        *errand->length =
            kw_read_accepts(errand->command, measure->type) ? measure->size.length : 0;
        errand->inquiry->unmeasured |= measure->failed;
    }
    if (errand->estimate) {
        if (!measure->failed)
            kw_estimate_measured(errand->estimate, &errand->mark, measure->type, measure->size,
                                 measure->with_bytes);
        kw_estimate_unpin(errand->estimate);
    }
    kw_client_release(errand->inquiry->client);
    free(errand);
}

void kw_inquiry_measure(struct kw_inquiry *inquiry, const struct kw_command *command,
                        struct kw_str key, struct kw_estimate *estimate, uint64_t *length)
{
    enum kw_key_type type = command->type;
    struct kw_client *client = inquiry->client;
    struct errand *errand = malloc(sizeof *errand + key.len);
    if (!errand) {
        inquiry->unmeasured = true;
        if (estimate)
            kw_estimate_unpin(estimate);
        return;
    }
    bool with_bytes = kw_enforced_size(kw_client_rule(client, key), type).bytes != KW_UNLIMITED;
    *errand = (struct errand){{errand_done, {errand->key, key.len}, type, .with_bytes = with_bytes},
                              inquiry,
                              command,
                              estimate,
                              .length = length};
    memcpy(errand->key, key.ptr, key.len);
    if (estimate)
        errand->mark = kw_estimate_mark(estimate, kw_now_ms(client->worker));
    kw_client_hold(client);
    kw_measure_start(&errand->measure, kw_probe_lane(client, client->db));
}

/* Returns whether a probe went out. */
static bool prepare_for(struct kw_inquiry *inquiry, const struct kw_call *call)
{
    struct kw_client *client = inquiry->client;
    bool to_read = kw_read_gate_applies(client, call);
    if (!to_read && !kw_growth_gate_applies(client, call))
        return false;
    struct kw_str key = call->argv[kw_call_keys(call).first];
    uint64_t id = kw_key_id(client->db, key);
    uint64_t now_ms = kw_now_ms(client->worker);
    struct kw_estimate *estimate = kw_estimate_pin(kw_estimates_of(client->worker), id, now_ms);
    if (!estimate)
        return false;
    if (estimate == inquiry->estimate || !kw_estimate_claim_probe(estimate, to_read, now_ms)) {
        kw_estimate_unpin(estimate);
        return false;
    }
    const struct kw_plan *plan =
        client->transaction ? kw_plans_get(&inquiry->plans, client, id) : &inquiry->alone;
    if (!plan || plan->disturbed) {
        kw_estimate_unpin(estimate);
        return false;
    }
    kw_inquiry_measure(inquiry, call->command, key, estimate, NULL);
    return true;
}

static bool changes_scope(const struct kw_command *command)
{
    return command->id == KW_CMD_SELECT || command->id == KW_CMD_AUTH ||
           command->id == KW_CMD_HELLO || command->id == KW_CMD_RESET;
}

bool kw_inquiry_look_ahead(struct kw_inquiry *inquiry)
{
    struct kw_client *client = inquiry->client;
    struct kw_str rest = client->upcoming;
    struct kw_call call;
    if (!kw_admission_parse(client->worker, &rest, &call)) /* the command in hand */
        return false;
    bool probed = false;
    for (int seen = 0, fruitless = 0; seen < MOST_AHEAD && fruitless < MOST_FRUITLESS; seen++) {
        if (!kw_admission_parse(client->worker, &rest, &call) || changes_scope(call.command))
            break;
        fruitless = prepare_for(inquiry, &call) ? 0 : fruitless + 1;
        probed |= !fruitless;
    }
    return probed;
}

static void pause_ended(struct kw_task *task)
{
    kw_client_release(KW_CONTAINER(task, struct kw_inquiry, pause)->client);
}

void kw_inquiry_pause(struct kw_inquiry *inquiry, uint64_t delay_us)
{
    kw_client_hold(inquiry->client);
    kw_task_after(inquiry->client->worker, &inquiry->pause, delay_us);
}

static void keep_answers(struct kw_probe *probe, struct kw_str answers)
{
    struct kw_inquiry *inquiry = KW_CONTAINER(probe, struct kw_inquiry, probe);
    kw_buf_clear(&inquiry->answers);
    kw_buf_add(&inquiry->answers, answers);
    inquiry->answered = true;
    kw_client_release(inquiry->client);
}

void kw_inquiry_ask(struct kw_inquiry *inquiry, struct kw_str key)
{
    struct kw_client *client = inquiry->client;
    kw_client_hold(client);
    kw_probe_send(&inquiry->probe, kw_probe_lane(client, client->db), key);
}

bool kw_inquiry_may_probe(struct kw_inquiry *inquiry, const struct kw_call *call)
{
    /* A throttled flood must not reach Redis as probes instead. */
    inquiry->decided = kw_throttle_would_refuse(inquiry->client, call, &inquiry->breach);
    return !inquiry->decided && kw_client_idle(inquiry->client);
}

void kw_inquiry_give_up(struct kw_inquiry *inquiry)
{
    kw_record_unchecked(inquiry->client);
    inquiry->decided = true;
}

struct kw_inquiry *kw_inquiry_of(struct kw_client *client)
{
    if (!client->admission && (client->admission = malloc(sizeof *client->admission)))
        *client->admission = (struct kw_inquiry){
            .client = client, .probe.done = keep_answers, .pause.run = pause_ended};
    return client->admission;
}

void kw_inquiry_close(struct kw_inquiry *inquiry)
{
    if (inquiry->estimate) {
        kw_estimate_settle(inquiry->estimate, inquiry->reserved, (struct kw_size){0});
        kw_estimate_unpin(inquiry->estimate);
    }
    kw_plan_restart(&inquiry->alone);
    kw_buf_free(&inquiry->answers);
    free(inquiry->lengths);
    inquiry->lengths = NULL;
    inquiry->estimate = NULL;
    inquiry->reserved = (struct kw_reserved){0};
    inquiry->alone.held = (struct kw_size){0};
    inquiry->breach.mode = KW_LIMIT_OFF;
    inquiry->decided = inquiry->answered = inquiry->unmeasured = false;
    inquiry->names_checked = inquiry->names_exist = inquiry->rights_asked = false;
    inquiry->waits = 0;
}

void kw_admission_leave(struct kw_client *client)
{
    kw_inquiry_close(client->admission);
    kw_plans_clear(&client->admission->plans);
    free(client->admission);
    client->admission = NULL;
}

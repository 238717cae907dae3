#include "proxy/features/limits/stage.h"

#include "policy/limits/eviction.h"
#include "policy/limits/reads.h"
#include "policy/limits/values.h"
#include "protocol/write.h"
#include "proxy/conn/session/pubsub.h"
#include "proxy/features/limits/checks.h"
#include "proxy/features/limits/evict.h"
#include "proxy/features/limits/observers.h"
#include "proxy/features/limits/recheck.h"
#include "proxy/features/limits/records.h"
#include "proxy/features/limits/sampler.h"
#include "proxy/features/limits/throttle.h"
#include "proxy/features/limits/unlink.h"
#include "proxy/pipeline/feature.h"
#include "proxy/pipeline/request.h"

#include <inttypes.h>
#include <stdio.h>

enum {
    SCRIPTS_A_TICK = 32
};

bool kw_limits_parse(struct kw_worker *worker, struct kw_str *bytes, struct kw_call *call)
{
    struct kw_framer framer = {0};
    struct kw_frame frame;
    /* An inline command's arguments would not outlast the next use. */
    if (!kw_str_starts(*bytes, KW_STR("*")) ||
        kw_frame_next(&framer, &worker->limits->arguments, *bytes, false, &frame) != KW_FRAME_CALL)
        return false;
    *call = frame.call;
    call->command = kw_command_find(call->argv, call->argc);
    *bytes = kw_str_skip(*bytes, frame.size);
    return true;
}

static void judge_values(const struct kw_client *client, const struct kw_call *call,
                         bool names_exist, struct kw_breach *breach)
{
    struct kw_scope scope = kw_scope_of(client);
    enum kw_stored_kind kind = call->command->stores.kind;
    if (kind == KW_STORES_DUMP || (kind && call->raw.len > scope.policy->summary.least_size))
        kw_judge_values(&scope, call, call->argc, names_exist, breach);
}

static bool is_too_large(const struct kw_client *client, const struct kw_call *call,
                         bool names_exist)
{
    struct kw_breach breach;
    breach.mode = KW_LIMIT_OFF;
    judge_values(client, call, names_exist, &breach);
    return kw_breach_refuses(&breach);
}

/* A transaction that has to wait halfway takes a link of its own, so its keys are measured first.
 */
static bool prepare_transaction(struct kw_client *client)
{
    struct kw_pending_check *pending = kw_client_idle(client) ? kw_pending_check_of(client) : NULL;
    if (!pending || client->transaction)
        return true;
    pending->decided = true;
    return !kw_pending_check_look_ahead(pending);
}

bool kw_limits_gate(struct kw_client *client, const struct kw_call *call)
{
    /* A subscriber's commands go straight to Redis, to be refused there. */
    if (!client->transaction && kw_pubsub_only_link(client)) {
        if (client->limits)
            kw_pending_check_close(client->limits);
        return true;
    }
    if (call->command->id == KW_CMD_DEL)
        return kw_unlink_ready(client, call);
    if (kw_command_replaces_strings(call->command))
        return kw_evict_ready(client, call);
    if (client->limits && client->limits->decided)
        return kw_recheck_rights(client->limits, call);
    if (call->command->id == KW_CMD_MULTI)
        return prepare_transaction(client);
    if (is_too_large(client, call, false)) {
        struct kw_pending_check *pending =
            is_too_large(client, call, true) ? NULL : kw_pending_check_of(client);
        if (pending && !kw_recheck_names(pending, call))
            return false;
        if (!pending || !pending->names_exist)
            return true;
    }
    bool grows = kw_growth_needs_check(client, call);
    struct kw_pending_check *pending =
        grows || kw_read_needs_check(client, call) ? kw_pending_check_of(client) : NULL;
    if (!pending)
        return true;
    return (grows ? kw_check_growth(pending, call) : kw_check_read(pending, call)) &&
           kw_recheck_rights(pending, call);
}

static void record(const struct kw_client *client, const struct kw_call *call,
                   const struct kw_breach *breach)
{
    struct kw_str key = breach->key_at ? call->argv[breach->key_at] : KW_STR("");
    struct kw_key_context context = kw_key_context_of(client, client->db, key);
    kw_record_breach(&context, call->command, breach, 1);
}

static void write_refusal(const struct kw_breach *breach, struct kw_buf *out)
{
    kw_buf_add(out, KW_STR("-"));
    kw_breach_describe(breach, out);
    kw_buf_add(out, KW_STR("\r\n"));
}

bool kw_limits_refuses_early(struct kw_client *client, const struct kw_call *call, uint32_t known,
                             struct kw_buf *refusal)
{
    struct kw_scope scope = kw_scope_of(client);
    struct kw_breach breach = {0};
    kw_judge_values(&scope, call, known, true, &breach);
    if (!kw_breach_refuses(&breach))
        return false;
    record(client, call, &breach);
    write_refusal(&breach, refusal);
    return true;
}

/* Passes the call on with one argument changed, or unchanged if memory has run out. */
static void pass_changed(struct kw_client *client, const struct kw_call *call, uint32_t at,
                         struct kw_str argument, struct kw_waiter *to)
{
    struct kw_buf *bytes = &client->worker->limits->changed;
    kw_buf_clear(bytes);
    kw_write_array(bytes, call->argc);
    for (uint32_t i = 0; i < call->argc; i++)
        kw_write_bulk(bytes, i == at ? argument : call->argv[i]);
    struct kw_str rest = kw_buf_str(bytes);
    struct kw_call changed;
    kw_send_below(KW_STAGE_LIMITS, client,
                  kw_limits_parse(client->worker, &rest, &changed) ? &changed : call, to);
}

/* A scan is never refused: its COUNT is a hint, and so can be lowered to max-read. */
static void pass_scan(struct kw_client *client, const struct kw_call *call, struct kw_waiter *to)
{
    uint32_t at = kw_scan_count_at(call);
    int64_t count;
    uint64_t limit = at ? kw_enforced(kw_client_rule(client, call->argv[1])->max_read) : 0;
    if (!limit || !kw_str_to_int(call->argv[at], &count) || count < 0 || (uint64_t)count <= limit) {
        kw_send_below(KW_STAGE_LIMITS, client, call, to);
        return;
    }
    char text[24];
    (void)snprintf(text, sizeof text, "%" PRIu64, limit);
    pass_changed(client, call, at, kw_str_of(text), to);
}

static void note_session(struct kw_client *client, const struct kw_command *command)
{
    switch (command->id) {
    case KW_CMD_MULTI:
    case KW_CMD_EXEC:
        if (client->limits && (command->id == KW_CMD_EXEC || !client->transaction))
            kw_writes_by_key_clear(&client->limits->by_key);
        break;
    case KW_CMD_ACL_SETUSER:
    case KW_CMD_ACL_LOAD:
        kw_unlink_rights_changed(client->worker);
        break;
    default:
        break;
    }
}

static bool adds_elements(const struct kw_call *call)
{
    const struct kw_command *command = call->command;
    return command->type != KW_TYPE_STRING && kw_call_arity_ok(call) &&
           (kw_command_grows(command) || command->effect == KW_EFFECT_MOVES);
}

static struct kw_waiter *sample(struct kw_client *client, const struct kw_call *call,
                                struct kw_waiter *to)
{
    return kw_sampler_see_write(client, call) ? kw_observe_length(client, call, to) : to;
}

static void pass(struct kw_client *client, const struct kw_call *call, struct kw_waiter *to)
{
    const struct kw_command *command = call->command;
    struct kw_pending_check *pending = client->limits;

    if (pending && pending->reserved.size.length)
        to = kw_growth_settle_on_reply(pending, call, to);
    else if (kw_command_may_enlarge(command) && !(command->returns && !kw_call_keys(call).extra))
        to = kw_observe_write(client, call, to);
    else if (command->returns || command->flags & KW_READS)
        to = kw_observe_read(client, call, to);
    else
        note_session(client, command);
    if (pending)
        kw_pending_check_close(pending);

    if (command->id == KW_CMD_DEL && kw_unlink_allowed(client, call)) {
        KW_METRIC(client->worker, deletes_unlinked)++;
        pass_changed(client, call, 0, KW_STR("UNLINK"), kw_unlink_with_fallback(client, call, to));
    } else if (command->returns == KW_RETURNS_PAGE) {
        pass_scan(client, call, to);
    } else {
        kw_send_below(KW_STAGE_LIMITS, client, call, to);
    }
}

/* Under an enforced limit kw_check_growth has dealt with these. */
static void observe_reach(const struct kw_client *client, const struct kw_call *call,
                          struct kw_breach *breach)
{
    uint64_t reach = kw_call_growth(call).reach;
    const struct kw_rule *rule = reach ? kw_client_rule(client, call->argv[1]) : NULL;
    if (rule && rule->max_value.mode == KW_LIMIT_OBSERVE)
        kw_breach_check(breach, rule, KW_LIMIT_max_value, reach, 1);
}

static void judge(struct kw_client *client, const struct kw_call *call, struct kw_waiter *to)
{
    struct kw_pending_check *pending = client->limits;
    struct kw_breach breach;
    breach.mode = KW_LIMIT_OFF;
    if (pending && pending->breach.mode)
        breach = pending->breach;
    judge_values(client, call, pending && pending->names_exist, &breach);
    if (call->command->type == KW_TYPE_STRING && kw_command_grows(call->command))
        observe_reach(client, call, &breach);
    if (!kw_breach_refuses(&breach) && client->worker->config->policy->summary.has_rate)
        kw_throttle(client, call, &breach);
    if (!kw_breach_refuses(&breach) && kw_evict_applies(client, call, &breach))
        breach.evicted = kw_evict_run(client, call, to);
    if (breach.mode)
        record(client, call, &breach);
    if (!kw_breach_refuses(&breach)) {
        pass(client, call, adds_elements(call) ? sample(client, call, to) : to);
        return;
    }
    if (pending)
        kw_pending_check_close(pending);
    if (breach.evicted)
        return;
    KW_SCOPED_BUF(refusal);
    write_refusal(&breach, &refusal);
    kw_client_answer(client, to, kw_written(&refusal));
}

/* Under the built-in limits, a flood of scripts is only sampled. */
static bool skips_script(const struct kw_client *client)
{
    struct kw_limits *limits = client->worker->limits;
    return !limits->shared->estimate_count && limits->scripts_timed++ >= SCRIPTS_A_TICK;
}

void kw_limits_judge(struct kw_client *client, const struct kw_call *call, struct kw_waiter *to)
{
    /* The common case: a small write to a collection whose limits are only observed. */
    const struct kw_limits_summary *summary = kw_limits_summary(client);
    unsigned concerns =
        call->raw.len <= summary->least_size ? summary->concerns[call->command->id] : 0;
    if (concerns == KW_CONCERN_SAMPLES && kw_call_arity_ok(call))
        kw_send_below(KW_STAGE_LIMITS, client, call, sample(client, call, to));
    else if (concerns == KW_CONCERN_SCRIPT && skips_script(client))
        kw_send_below(KW_STAGE_LIMITS, client, call, to);
    else
        judge(client, call, to);
}

void kw_limits_notice(struct kw_notice *notice)
{
    if (!kw_reply_is_error(notice->head))
        kw_observe_large_reply(notice);
    else if (notice->call.command->id == KW_CMD_UNLINK && kw_reply_has_code(notice->head, "NOPERM"))
        kw_unlink_rights_changed(notice->client->worker);
}

static bool wants(struct kw_client *client, const struct kw_call *call)
{
    const struct kw_limits_summary *summary = kw_limits_summary(client);
    unsigned concerns = summary->concerns[call->command->id];
    if (concerns == KW_CONCERN_ESTIMATES)
        concerns = atomic_load_explicit(summary->estimates, memory_order_relaxed);
    return concerns || call->raw.len > summary->least_size;
}

static bool ready(struct kw_request *request)
{
    return kw_limits_ready(request->client, request->call);
}

static enum kw_verdict run(struct kw_request *request)
{
    if (!kw_request_ready_below(request))
        return KW_WAIT;
    kw_limits_judge(request->client, request->call, kw_request_take(request));
    return KW_TAKEN;
}

static void on_partial(struct kw_partial *partial)
{
    const struct kw_frame *frame = partial->frame;
    if (partial->size_unknown ||
        !kw_limits_refuses_early(partial->client, &frame->call, frame->known, &partial->refusal))
        kw_limits_drops_values(partial->client, frame, partial->input, &partial->shorter,
                               &partial->dropped);
}

const struct kw_stage kw_limits_stage = {.wants = wants,
                                         .run = run,
                                         .ready = ready,
                                         .on_partial = on_partial,
                                         .on_notice = kw_limits_notice};

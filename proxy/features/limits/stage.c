/* The limits' stage. `ready` gets the answers that it needs from Redis first; `run` then refuses
 * the command, evicts its value, or passes it on and watches its reply. A command that no limit
 * concerns costs a table lookup and a comparison of its size. */
#include "policy/limits/eviction.h"
#include "policy/limits/reads.h"
#include "policy/limits/values.h"
#include "protocol/write.h"
#include "proxy/features/limits/checks.h"
#include "proxy/features/limits/evict.h"
#include "proxy/features/limits/observers.h"
#include "proxy/features/limits/records.h"
#include "proxy/features/limits/sampler.h"
#include "proxy/features/limits/unlink.h"

#include <assert.h>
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

/* The common case of a write to a collection: it is small, and its limits are only observed. */
static bool is_only_sampled(const struct kw_limits *limits, const struct kw_call *call)
{
    return call->raw.len <= limits->least_size &&
           limits->concerns[call->command->id] == KW_CONCERN_SAMPLES && kw_call_arity_ok(call);
}

inline bool kw_limits_wants(struct kw_client *client, const struct kw_call *call)
{
    struct kw_limits *limits = client->worker->limits;
    unsigned concerns = limits->concerns[call->command->id];
    if (call->raw.len > limits->least_size)
        return true;
    if (KW_LIKELY(!concerns))
        return false;
    bool estimates = atomic_load_explicit(&limits->shared->estimate_count, memory_order_relaxed);
    if (concerns == KW_CONCERN_ESTIMATES)
        return estimates;
    if (concerns == KW_CONCERN_SCRIPT) /* under the built-in limits, a flood is only sampled */
        return estimates || limits->scripts_timed++ < SCRIPTS_A_TICK;
    return !is_only_sampled(limits, call) || kw_sampler_see_write(client, call);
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

/* A field or member past max-item that exists already is not stored again. Sets `names_exist`. */
static bool recheck_names(struct kw_pending_check *pending, const struct kw_call *call)
{
    if (pending->names_checked)
        return true;
    if (pending->answered) {
        struct kw_str answers = kw_written(&pending->answers);
        uint64_t longest = kw_client_rule(pending->client, call->argv[1])->max_item.value;
        pending->names_exist = kw_call_names_exist(call, longest + 1, &answers);
        pending->names_checked = true;
        pending->answered = false;
        return true;
    }
    if (!kw_pending_check_may_probe(pending, call))
        return pending->decided;
    struct kw_questions questions = {0};
    questions.count =
        kw_forecast_ask(call->command->type, call->argv[1], call, &questions.commands);
    if (questions.count)
        kw_pending_check_ask(pending, call->argv[1], questions);
    return !questions.count;
}

/* A client that may not run the command gets Redis's NOPERM, and not the size of the key. */
static bool recheck_rights(struct kw_pending_check *pending, const struct kw_call *call)
{
    struct kw_client *client = pending->client;
    struct kw_str user = kw_client_user(client);
    if (!kw_breach_refuses(&pending->breach) || pending->breach.limit == KW_LIMIT_rate ||
        kw_str_equal(user, client->worker->backend->own_login->user))
        return true;
    if (pending->rights_asked) {
        struct kw_str answer = kw_written(&pending->answers);
        if (kw_permission_read(&answer, NULL) == KW_PERMISSION_DENIED)
            pending->breach.mode = KW_LIMIT_OFF;
        return true;
    }
    struct kw_questions questions = {.count = 1};
    kw_permission_write(&questions.commands, user, call->argv, call->argc);
    pending->rights_asked = true;
    kw_pending_check_ask(pending, call->argv[pending->breach.key_at], questions);
    return false;
}

/* A transaction that waits halfway takes a link of its own, so its keys are measured at MULTI. */
static bool measure_transaction(struct kw_request *request)
{
    if (!kw_client_idle(request->client) || request->client->transaction)
        return true;
    struct kw_pending_check *pending = kw_pending_check_of(request);
    if (!pending)
        return false;
    pending->decided = true;
    return !kw_pending_check_look_ahead(pending);
}

static bool ready(struct kw_request *request)
{
    struct kw_client *client = request->client;
    const struct kw_call *call = request->call;
    struct kw_pending_check *pending = kw_pending_check_find(request);
    if (KW_LIKELY(!(client->worker->limits->concerns[call->command->id] & KW_CONCERN_ASKS)))
        return true;
    if (call->command->id == KW_CMD_DEL)
        return kw_unlink_ready(client, call);
    if (kw_command_replaces_strings(call->command))
        return kw_evict_ready(request);
    if (pending && pending->decided)
        return recheck_rights(pending, call);
    if (call->command->id == KW_CMD_MULTI)
        return measure_transaction(request);
    if (is_too_large(client, call, false)) {
        if (is_too_large(client, call, true))
            return true;
        if (!(pending = kw_pending_check_of(request)) || !recheck_names(pending, call))
            return false;
        if (!pending->names_exist)
            return true;
    }
    bool grows = kw_growth_needs_check(client, call);
    if (!grows && !kw_read_needs_check(client, call))
        return true;
    return (pending = kw_pending_check_of(request)) &&
           (grows ? kw_check_growth(pending, call) : kw_check_read(pending, call)) &&
           recheck_rights(pending, call);
}

/* A scan is never refused: its COUNT is a hint, and so can be lowered to max-read. */
static void lower_scan_count(struct kw_request *request)
{
    const struct kw_call *call = request->call;
    uint32_t at = kw_scan_count_at(call);
    int64_t count;
    uint64_t limit = at ? kw_enforced(kw_client_rule(request->client, call->argv[1])->max_read) : 0;
    if (!limit || !kw_str_to_int(call->argv[at], &count) || count < 0 || (uint64_t)count <= limit)
        return;
    char text[24];
    (void)snprintf(text, sizeof text, "%" PRIu64, limit);
    struct kw_call *lowered = kw_call_changed(call, at, kw_str_of(text));
    if (lowered)
        kw_request_rewrite(request, lowered);
}

static void note_session(struct kw_client *client, enum kw_command_id id)
{
    if (id == KW_CMD_ACL_SETUSER || id == KW_CMD_ACL_LOAD)
        kw_unlink_rights_changed(client->worker);
    else if (client->limits && (id == KW_CMD_EXEC || (id == KW_CMD_MULTI && !client->transaction)))
        kw_writes_by_key_clear(&client->limits->by_key);
}

static bool adds_elements(const struct kw_call *call)
{
    const struct kw_command *command = call->command;
    return command->type != KW_TYPE_STRING && kw_call_arity_ok(call) &&
           (kw_command_grows(command) || command->effect == KW_EFFECT_MOVES);
}

static enum kw_verdict pass(struct kw_request *request)
{
    const struct kw_call *call = request->call;
    const struct kw_command *command = call->command;
    const struct kw_pending_check *pending = kw_pending_check_find(request);
    if (adds_elements(call) && kw_sampler_see_write(request->client, call))
        kw_observe_length(request);

    if (pending && pending->reserved.size.length)
        return kw_growth_settle_on_reply(request) ? KW_NEXT
                                                  : kw_request_answer(request, KW_REPLY_NO_MEMORY);
    if (kw_command_may_enlarge(command) && !(command->returns && !kw_call_keys(call).extra))
        kw_observe_write(request);
    else if (command->returns || command->flags & KW_READS)
        kw_observe_read(request);
    else
        note_session(request->client, command->id);

    if (command->id == KW_CMD_DEL)
        kw_unlink_run(request);
    else if (command->returns == KW_RETURNS_PAGE)
        lower_scan_count(request);
    return KW_NEXT;
}

/* SETRANGE and the like say how long they make a string. If max-value is enforced, kw_check_growth
 * has dealt with that. */
static void observe_reach(const struct kw_client *client, const struct kw_call *call,
                          struct kw_breach *breach)
{
    uint64_t reach = kw_call_growth(call).reach;
    const struct kw_rule *rule = reach ? kw_client_rule(client, call->argv[1]) : NULL;
    if (rule && rule->max_value.mode == KW_LIMIT_OBSERVE)
        kw_breach_check(breach, rule, KW_LIMIT_max_value, reach, 1);
}

static enum kw_verdict judge(struct kw_request *request)
{
    struct kw_client *client = request->client;
    const struct kw_call *call = request->call;
    const struct kw_pending_check *pending = kw_pending_check_find(request);
    if (pending && pending->no_memory)
        return kw_request_answer(request, KW_REPLY_NO_MEMORY);
    bool evicts = kw_first_evicted(client, call);
    if (evicts && !kw_request_ready_below(request))
        return KW_WAIT;
    struct kw_breach breach;
    breach.mode = KW_LIMIT_OFF;
    if (pending && pending->breach.mode)
        breach = pending->breach;
    judge_values(client, call, pending && pending->names_exist, &breach);
    if (call->command->type == KW_TYPE_STRING && kw_command_grows(call->command))
        observe_reach(client, call, &breach);
    if (!kw_breach_refuses(&breach) && client->worker->config->policy->summary.has_rate)
        kw_throttle(client, call, &breach);
    if (evicts && !kw_breach_refuses(&breach))
        return kw_evict_run(request);
    if (breach.mode)
        kw_record_call(client, call, &breach);
    if (kw_breach_refuses(&breach))
        return kw_limits_refuse(request, &breach);
    return pass(request);
}

enum kw_verdict kw_limits_refuse(struct kw_request *request, const struct kw_breach *breach)
{
    KW_SCOPED_BUF(refusal);
    kw_breach_write_error(breach, &refusal);
    return kw_request_answer(request, kw_written(&refusal));
}

static enum kw_verdict run(struct kw_request *request)
{
    assert(!request->taken); /* or `ready` would not have been asked */
    if (!is_only_sampled(request->client->worker->limits, request->call))
        return judge(request);
    kw_observe_length(request);
    return KW_NEXT;
}

/* `run` sees the whole of a command that is not refused here. */
static void on_partial(struct kw_partial *partial)
{
    const struct kw_frame *frame = partial->frame;
    struct kw_scope scope = kw_scope_of(partial->client);
    struct kw_breach breach = {0};
    if (!partial->size_unknown)
        kw_judge_values(&scope, &frame->call, frame->known, true, &breach);
    if (!kw_breach_refuses(&breach))
        return kw_evict_drop_values(partial);
    kw_record_call(partial->client, &frame->call, &breach);
    kw_breach_write_error(&breach, &partial->refusal);
}

static void on_notice(struct kw_notice *notice)
{
    if (!kw_reply_is_error(notice->head))
        kw_observe_large_reply(notice);
    else if (notice->call.command->id == KW_CMD_UNLINK && kw_reply_has_code(notice->head, "NOPERM"))
        kw_unlink_rights_changed(notice->client->worker);
}

const struct kw_stage kw_limits_stage = {.ready = ready,
                                         .run = run,
                                         .release = kw_pending_check_release,
                                         .on_partial = on_partial,
                                         .on_notice = on_notice};

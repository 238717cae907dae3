/* Starts and stops the limits, and works out from the policy which commands concern them. */
#include "policy/limits/eviction.h"
#include "policy/rules/policy.h"
#include "proxy/features/limits/observers.h"
#include "proxy/features/limits/pending_check.h"
#include "proxy/features/limits/records.h"
#include "proxy/features/limits/reports.h"
#include "proxy/features/limits/sampler.h"
#include "proxy/runtime/log.h"

#include <errno.h>

static struct kw_limits_shared shared = {.lock = PTHREAD_MUTEX_INITIALIZER};

static bool is_followed(const struct kw_command *command)
{
    switch (command->id) {
    case KW_CMD_MULTI:
    case KW_CMD_EXEC:
    case KW_CMD_ACL_SETUSER:
    case KW_CMD_ACL_LOAD:
        return true;
    default:
        return command == kw_length_command(command->type);
    }
}

/* What some rule asks for, beyond the policy's own summary. An override may ask for anything. */
struct needs {
    bool small_replies, enforces_items, any_explicit;
};

static struct needs needs_of(const struct kw_policy *policy)
{
    bool overridden = policy->override_count;
    struct needs needs = {overridden, overridden, overridden};
    for (const struct kw_rule *rule = policy->rules; rule < policy->rules + policy->rule_count;
         rule++) {
        needs.small_replies |= kw_rule_needs_small_replies(rule);
        needs.enforces_items |= rule->max_item.mode == KW_LIMIT_ENFORCE;
        needs.any_explicit |= kw_rule_is_explicit(rule);
    }
    return needs;
}

static unsigned concerns_of(const struct kw_command *command, const struct kw_policy *policy,
                            struct needs needs)
{
    const struct kw_policy_summary *summary = &policy->summary;
    bool is_string = command->type == KW_TYPE_STRING;
    bool probes = summary->has_max_read || summary->enforces_collection_limit;
    if (command->id == KW_CMD_DEL || (command->id == KW_CMD_MULTI && probes) ||
        (command->returns && summary->has_max_read) ||
        (kw_command_replaces_strings(command) && summary->has_evict) ||
        (command->effect == KW_EFFECT_MEMBERS && needs.enforces_items) ||
        (kw_command_grows(command) && (is_string || summary->enforces_collection_limit)))
        return KW_CONCERN_ASKS | KW_CONCERN_RUN;
    if (summary->has_rate || is_followed(command) || (command->returns && needs.small_replies) ||
        command->effect == KW_EFFECT_RESULT)
        return KW_CONCERN_RUN;
    if (!kw_command_may_enlarge(command))
        return 0;
    if (kw_command_grows(command) && !summary->has_max_read)
        return KW_CONCERN_SAMPLES;
    if (command->flags & KW_SCRIPT && !needs.any_explicit)
        return KW_CONCERN_SCRIPT;
    return is_string ? KW_CONCERN_ESTIMATES : KW_CONCERN_RUN;
}

static void log_if_lenient(const struct kw_config *config, const struct kw_config *old)
{
    if (kw_policy_enforces(config->policy) || (old && !kw_policy_enforces(old->policy)))
        return;
    kw_log(KW_LOG_INFO, "nothing is enforced: what passes a limit is only reported. %s",
           config->proxy.observe ? "Limits take effect once `observe` is off"
                                 : "To refuse it, write a limit such as `max-value = 10kb`");
}

static void configure(struct kw_worker *worker, const struct kw_config *old)
{
    if (worker->control)
        log_if_lenient(worker->config, old);
    const struct kw_policy *policy = worker->config->policy;
    struct kw_limits *limits = worker->limits;
    struct needs needs = needs_of(policy);
    limits->least_size = policy->summary.least_size;
    for (int id = 0; id < KW_CMD_COUNT; id++) {
        /* A value that was thrown away before a reload must still be evicted after it. */
        unsigned kept =
            limits->concerns[id] & KW_CONCERN_ASKS ? KW_CONCERN_ASKS | KW_CONCERN_RUN : 0;
        limits->concerns[id] = kept | concerns_of(kw_command_get(id), policy, needs);
    }
}

/* Workers are started one after another, before any has its thread. */
static int start(struct kw_worker *worker)
{
    struct kw_limits *limits = worker->limits = calloc(1, sizeof *limits);
    if (!limits)
        return -ENOMEM;
    limits->worker = worker;
    limits->shared = &shared;
    configure(worker, NULL);
    int status = 0;
    if (!shared.workers++) {
        status = uv_random(NULL, NULL, shared.stub_secret, sizeof shared.stub_secret, 0, NULL);
        shared.estimates = kw_estimates_new(&shared.estimate_count);
        shared.rates = kw_rates_new();
    }
    return shared.estimates && shared.rates ? status : -ENOMEM;
}

static void tick(struct kw_worker *worker)
{
    worker->limits->replies_read = worker->limits->scripts_timed = 0;
    if (worker->ticks % KW_TICKS_A_SECOND)
        return;
    kw_arguments_free(&worker->limits->arguments);
    if (!worker->control)
        return;
    kw_records_tick(worker);
    if (shared.estimate_count)
        kw_estimates_sweep(shared.estimates, kw_now_ms(worker));
}

static void stop(struct kw_worker *worker)
{
    struct kw_limits *limits = worker->limits;
    if (!limits)
        return;
    kw_sampler_stop(limits);
    kw_arguments_free(&limits->arguments);
    free(limits);
    worker->limits = NULL;
    if (--shared.workers)
        return;
    kw_estimates_free(shared.estimates);
    free(shared.rates);
    kw_offenders_clear(&shared.rejects);
    kw_offenders_clear(&shared.big_keys);
}

static void leave(struct kw_client *client)
{
    if (client->limits)
        kw_writes_by_key_clear(&client->limits->by_key);
    free(client->limits);
}

const struct kw_feature kw_limits_feature = {
    .start = start,
    .tick = tick,
    .reconfigure = configure,
    .stop = stop,
    .leave = leave,
    .commands = kw_limits_commands,
    .sections = kw_limits_sections,
    .explain = kw_limits_explain,
};

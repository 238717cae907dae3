#include "proxy/features/bigkeys/schedule.h"

#include "conf/text.h"
#include "policy/bigkeys/scripts.h"
#include "proxy/features/bigkeys/jobs.h"
#include "proxy/features/bigkeys/trim_log.h"
#include "proxy/pipeline/query.h"
#include "proxy/runtime/log.h"
#include "proxy/runtime/random.h"

#include <inttypes.h>

#define SCHEDULE KW_STR(KW_HIDDEN_MARK "routine")

enum {
    HOLD_MS = 10000, /* after which another proxy takes over from one that has died */
    RENEW_MS = 2000,
    RETRY_MS = 60000,
    LONGEST_SLEEP_MS = 60000,
    UNANSWERED_MS = 2000
};

struct kw_duty {
    struct kw_worker *control;
    uint64_t token, job; /* the job is 0 unless this proxy is at it */
    uint64_t ask_at_ms;
    bool asking, claiming, complained;
    struct kw_trim_log trim_log;
    struct kw_waiter waiter;
    UT_hash_handle hh;
    char name[]; /* scan, purge, or trim: and a rule */
};

/* A duty, as the policy has it now. */
struct plan {
    uint64_t every;
    const struct kw_rule *rule;
};

static struct plan plan_of(const struct kw_duty *duty)
{
    const struct kw_config *config = duty->control->config;
    struct kw_str name = kw_str_of(duty->name);
    if (!kw_text_take_prefix(&name, "trim:"))
        return (struct plan){.every = kw_str_is(name, "scan") ? config->proxy.scan_every
                                                              : config->proxy.purge_every};
    for (const struct kw_rule *rule = config->policy->rules;
         rule < config->policy->rules + config->policy->rule_count; rule++)
        if (!strcmp(rule->name, name.ptr) && kw_rule_trims(rule))
            return (struct plan){rule->trim_every, rule};
    return (struct plan){.every = KW_UNLIMITED};
}

static void start_job(struct kw_duty *duty)
{
    struct plan plan = plan_of(duty);
    if (plan.every == KW_UNLIMITED)
        return;
    struct kw_job *job = plan.rule ? kw_routine_trim_new(duty->control, plan.rule, &duty->trim_log)
                         : strcmp(duty->name, "scan") != 0 ? kw_purge_new(duty->control)
                                                           : kw_routine_scan_new(duty->control);
    if ((job = kw_job_offer(job, kw_str_of(duty->name)))) {
        kw_job_list(job, job->name);
        duty->job = job->id;
    }
}

static void take_answer(struct kw_waiter *waiter, struct kw_str reply)
{
    struct kw_duty *duty = KW_CONTAINER(waiter, struct kw_duty, waiter);
    struct kw_value answer = kw_value_of(reply);
    uint64_t wait_ms = duty->job || duty->claiming ? RENEW_MS : 0;
    duty->asking = false;
    if (answer.type != ':') {
        wait_ms = UNANSWERED_MS;
        if (!duty->complained && !kw_reply_is_loss(reply))
            kw_log(KW_LOG_WARNING, "the scheduled %s cannot run: %.*s", duty->name,
                   (int)answer.text.len, answer.text.ptr);
    } else if (answer.number) {
        wait_ms = KW_MIN((uint64_t)answer.number, LONGEST_SLEEP_MS);
    } else if (duty->claiming) {
        start_job(duty);
    }
    duty->complained = answer.type != ':' && (duty->complained || !kw_reply_is_loss(reply));
    duty->ask_at_ms = kw_now_ms(duty->control) + wait_ms;
}

static void ask(struct kw_duty *duty, uint64_t every, uint64_t hold_ms, bool claiming)
{
    KW_SCOPED_BUF(command);
    kw_script_start(&command, &kw_script_shift, 1, 6);
    kw_write_bulk(&command, SCHEDULE);
    kw_write_word(&command, duty->name);
    kw_write_bulk_int(&command, (int64_t)KW_MIN(every, (uint64_t)INT32_MAX * 1000));
    kw_write_bulk_int(&command, (int64_t)duty->control->config->proxy.schedule_offset);
    kw_write_bulk_int(&command, (int64_t)(duty->token >> 1));
    kw_write_bulk_int(&command, (int64_t)hold_ms);
    kw_write_word(&command, claiming ? "claim" : "hold");
    duty->asking = true;
    duty->claiming = claiming;
    kw_ask(kw_pool_of_proxy(duty->control, 0, 2), SCHEDULE, &command, 1, &duty->waiter);
}

static void attend(struct kw_duty *duty)
{
    const struct kw_job *job = duty->job ? kw_job_find(duty->control, duty->job) : NULL;
    bool ended = duty->job && (!job || kw_job_has_ended(job));
    if (duty->asking || (!ended && kw_now_ms(duty->control) < duty->ask_at_ms))
        return;
    uint64_t every = plan_of(duty).every;
    if (ended) {
        duty->job = 0;
        ask(duty, every, job && job->state == KW_JOB_FAILED ? KW_MIN(every, RETRY_MS) : 0, false);
    } else if (duty->job || every != KW_UNLIMITED) {
        ask(duty, every, HOLD_MS, !duty->job);
    } else {
        duty->ask_at_ms = UINT64_MAX;
    }
}

void kw_routine_tick(struct kw_worker *control)
{
    for (struct kw_duty *duty = control->schedule; duty && !control->stopping; duty = duty->hh.next)
        attend(duty);
}

static void add_duty(struct kw_worker *control, const char *task, const char *rule)
{
    KW_SCOPED_BUF(name);
    kw_buf_printf(&name, "%s%s", task, rule);
    size_t len = kw_buf_len(&name);
    struct kw_duty *duty;
    HASH_FIND(hh, control->schedule, kw_text_of(&name), len, duty);
    if (duty) {
        duty->ask_at_ms = 0;
    } else if (len && (duty = calloc(1, sizeof *duty + len + 1))) {
        *duty = (struct kw_duty){control, kw_random(control), .waiter.done = take_answer};
        memcpy(duty->name, kw_text_of(&name), len);
        HASH_ADD(hh, control->schedule, name, len, duty);
        if (!duty->hh.tbl)
            free(duty);
    }
}

void kw_routine_reconfigure(struct kw_worker *control)
{
    const struct kw_policy *policy = control->config->policy;
    add_duty(control, "scan", "");
    add_duty(control, "purge", "");
    for (uint32_t i = 0; i < policy->rule_count; i++)
        if (kw_rule_trims(&policy->rules[i]))
            add_duty(control, "trim:", policy->rules[i].name);
}

void kw_routine_stop(struct kw_worker *control)
{
    struct kw_duty *duty = control->schedule;
    HASH_CLEAR(hh, control->schedule);
    for (struct kw_duty *next; duty; duty = next) {
        next = duty->hh.next;
        free(duty);
    }
}

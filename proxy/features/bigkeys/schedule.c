/* Runs the policy's scheduled scans, purges and trims, each on one proxy of a fleet. */
#include "conf/text.h"
#include "policy/bigkeys/scripts.h"
#include "proxy/features/bigkeys/jobs.h"
#include "proxy/features/bigkeys/trim_log.h"
#include "proxy/pipeline/query.h"
#include "proxy/runtime/log.h"
#include "proxy/runtime/random.h"

#define SCHEDULE KW_STR(KW_HIDDEN_MARK "routine")

enum {
    HOLD_MS = 10000, /* after which another proxy takes over from one that has died */
    RENEW_MS = 2000,
    RETRY_MS = 60000,
    LONGEST_SLEEP_MS = 60000,
    UNANSWERED_MS = 2000
};

struct kw_scheduled_task {
    struct kw_worker *control;
    uint64_t token, job; /* the job is 0 unless this proxy is running the task */
    uint64_t ask_at_ms;
    bool asking, claiming, complained;
    struct kw_trim_log trim_log;
    struct kw_waiter waiter;
    UT_hash_handle hh;
    char name[]; /* scan, purge, or trim: and a rule */
};

/* How often the policy now wants a task run. For a trim, also sets *rule. */
static uint64_t interval_of(const struct kw_scheduled_task *task, const struct kw_rule **rule)
{
    const struct kw_config *config = task->control->config;
    struct kw_str name = kw_str_of(task->name);
    if (!kw_text_take_prefix(&name, "trim:"))
        return kw_str_is(name, "scan") ? config->proxy.scan_every : config->proxy.purge_every;
    const struct kw_policy *policy = config->policy;
    for (*rule = policy->rules; *rule < policy->rules + policy->rule_count; ++*rule)
        if (!strcmp((*rule)->name, name.ptr) && kw_rule_trims(*rule))
            return (*rule)->trim_every;
    return KW_UNLIMITED;
}

static void start_job(struct kw_scheduled_task *task)
{
    const struct kw_rule *rule = NULL;
    if (interval_of(task, &rule) == KW_UNLIMITED)
        return;
    struct kw_job *job = rule ? kw_scheduled_trim_new(task->control, rule, &task->trim_log)
                         : strcmp(task->name, "scan") != 0 ? kw_purge_new(task->control)
                                                           : kw_scan_new(task->control, 0);
    if ((job = kw_job_offer(job, kw_str_of(task->name)))) {
        kw_job_list(job, job->name);
        task->job = job->id;
    }
}

static void take_answer(struct kw_waiter *waiter, struct kw_str reply)
{
    struct kw_scheduled_task *task = KW_CONTAINER(waiter, struct kw_scheduled_task, waiter);
    struct kw_value answer = kw_value_of(reply);
    uint64_t wait_ms = task->job || task->claiming ? RENEW_MS : 0;
    task->asking = false;
    if (answer.type != ':') {
        wait_ms = UNANSWERED_MS;
        if (!task->complained && !kw_reply_is_loss(reply))
            kw_log(KW_LOG_WARNING, "the scheduled %s cannot run: %.*s", task->name,
                   (int)answer.text.len, answer.text.ptr);
    } else if (answer.number) {
        wait_ms = KW_MIN((uint64_t)answer.number, LONGEST_SLEEP_MS);
    } else if (task->claiming) {
        start_job(task);
    }
    task->complained = answer.type != ':' && (task->complained || !kw_reply_is_loss(reply));
    task->ask_at_ms = kw_now_ms(task->control) + wait_ms;
}

static void ask(struct kw_scheduled_task *task, uint64_t every, uint64_t hold_ms, bool claiming)
{
    KW_SCOPED_BUF(command);
    KW_WRITE_SCRIPT(&command, &kw_script_schedule, SCHEDULE, kw_str_of(task->name),
                    KW_NUMBER(KW_MIN(every, (uint64_t)INT32_MAX * 1000)),
                    KW_NUMBER(task->control->config->proxy.schedule_offset),
                    KW_NUMBER((int64_t)(task->token >> 1)), KW_NUMBER(hold_ms),
                    kw_str_of(claiming ? "claim" : "hold"));
    task->asking = true;
    task->claiming = claiming;
    kw_ask(kw_pool_of_proxy(task->control, 0, 2), SCHEDULE, &command, 1, &task->waiter);
}

static void poll_task(struct kw_scheduled_task *task)
{
    const struct kw_job *job = task->job ? kw_job_find(task->control, task->job) : NULL;
    bool ended = task->job && (!job || kw_job_has_ended(job));
    if (task->asking || (!ended && kw_now_ms(task->control) < task->ask_at_ms))
        return;
    const struct kw_rule *rule;
    uint64_t every = interval_of(task, &rule);
    if (ended) {
        task->job = 0;
        ask(task, every, job && job->state == KW_JOB_FAILED ? KW_MIN(every, RETRY_MS) : 0, false);
    } else if (task->job || every != KW_UNLIMITED) {
        ask(task, every, HOLD_MS, !task->job);
    } else {
        task->ask_at_ms = UINT64_MAX;
    }
}

void kw_schedule_tick(struct kw_worker *control)
{
    for (struct kw_scheduled_task *task = control->schedule; task && !control->stopping;
         task = task->hh.next)
        poll_task(task);
}

static void add_task(struct kw_worker *control, const char *prefix, const char *rule)
{
    KW_SCOPED_BUF(name);
    kw_buf_printf(&name, "%s%s", prefix, rule);
    size_t len = kw_buf_len(&name);
    struct kw_scheduled_task *task;
    HASH_FIND(hh, control->schedule, kw_text_of(&name), len, task);
    if (task) {
        task->ask_at_ms = 0;
    } else if (len && (task = calloc(1, sizeof *task + len + 1))) {
        *task = (struct kw_scheduled_task){control, kw_random(control), .waiter.done = take_answer};
        memcpy(task->name, kw_text_of(&name), len);
        task->trim_log.rule = task->name + strlen(prefix);
        HASH_ADD(hh, control->schedule, name, len, task);
        if (!task->hh.tbl)
            free(task);
    }
}

int kw_schedule_start(struct kw_worker *worker)
{
    if (!worker->control)
        return 0;
    const struct kw_policy *policy = worker->config->policy;
    add_task(worker, "scan", "");
    add_task(worker, "purge", "");
    for (uint32_t i = 0; i < policy->rule_count; i++)
        if (kw_rule_trims(&policy->rules[i]))
            add_task(worker, "trim:", policy->rules[i].name);
    return 0;
}

void kw_schedule_stop(struct kw_worker *control)
{
    KW_HASH_FREE(control->schedule, free);
}

/* Takes a job from one step to the next. A stopping proxy leaves its jobs where they are. */
#include "proxy/jobs/job.h"

#include <assert.h>

enum {
    MOST_BATCH_BYTES = 1024 * 1024,
    RETRY_MS = 200,
    LONGEST_OUTAGE_MS = 60000
};

struct kw_pool *kw_job_pool(const struct kw_job *job, uint32_t flags)
{
    return job->login && !(flags & KW_JOB_AS_PROXY) ? kw_pool_get(job->login, job->db, 2)
                                                    : kw_pool_of_proxy(job->worker, job->db, 2);
}

/* Returns false if the job does not go on now. */
static bool may_go_on(struct kw_job *job)
{
    if (job->worker->stopping || job->children)
        return false;
    if (job->cancelled || (job->abandonable && job->parent && job->parent->cancelled)) {
        kw_job_end(job, KW_JOB_CANCELLED, "cancelled");
        return false;
    }
    job->parked = job->held;
    return !job->held;
}

static void run_next(struct kw_task *task)
{
    struct kw_job *job = KW_CONTAINER(task, struct kw_job, task);
    if (may_go_on(job))
        job->next(job, KW_STR(""));
}

static void schedule(struct kw_job *job, uint64_t delay_us, void (*run)(struct kw_task *))
{
    job->task.run = run;
    if (delay_us)
        kw_task_after(job->worker, &job->task, delay_us);
    else
        kw_task_defer(job->worker, &job->task);
}

void kw_job_sleep(struct kw_job *job, uint64_t ms, kw_job_step *next)
{
    job->next = next;
    schedule(job, 1000 * ms, run_next);
}

void kw_job_await(struct kw_job *job, kw_job_step *next)
{
    kw_job_sleep(job, 0, next);
}

static void transmit(struct kw_task *task);

static bool retries(struct kw_job *job, struct kw_str reply)
{
    uint64_t now = kw_now_ms(job->worker);
    if (!job->kind->waits_out_outages || !kw_job_error_will_pass(reply) || job->outbound.node) {
        job->failing_since_ms = 0;
        return false;
    }
    if (!job->failing_since_ms)
        job->failing_since_ms = now;
    return now - job->failing_since_ms < LONGEST_OUTAGE_MS;
}

void kw_job_done(struct kw_job *job, KW_UNUSED struct kw_str reply)
{
    kw_job_end(job, KW_JOB_DONE, "done");
}

void kw_job_fail_with(struct kw_job *job, struct kw_str error)
{
    struct kw_str text = kw_value_of(error).text;
    const char *place = memmem(text.ptr, text.len, " script: ", 9); /* in the script's source */
    kw_job_end(job, KW_JOB_FAILED, "%.*s", (int)(place ? place - text.ptr : (int)text.len),
               text.ptr);
}

static void answered(struct kw_waiter *waiter, struct kw_str reply)
{
    struct kw_job *job = KW_CONTAINER(waiter, struct kw_job, waiter);
    job->in_flight = false;
    if (job->worker->stopping || kw_job_has_ended(job))
        return;
    if (retries(job, reply))
        return schedule(job, 1000 * RETRY_MS, transmit);
    if (!(job->send_flags & KW_JOB_SEES_ERRORS) && kw_first_error(reply).len)
        return kw_job_fail_with(job, kw_first_error(reply));
    if (job->send_flags & KW_JOB_PACED)
        kw_pacer_learn(&job->pacer, job->ping_us, kw_clock_us() - job->sent_us,
                       kw_jobs_working(job->worker));
    job->next(job, reply);
}

static void send_now(struct kw_job *job, struct kw_backend_request outbound,
                     void (*done)(struct kw_waiter *, struct kw_str))
{
    job->waiter.done = done;
    job->in_flight = true;
    job->sent_us = kw_clock_us();
    kw_route_as(job->request.failed ? NULL : kw_job_pool(job, job->send_flags), &outbound,
                &job->waiter);
}

static void pinged(struct kw_waiter *waiter, KW_UNUSED struct kw_str reply)
{
    struct kw_job *job = KW_CONTAINER(waiter, struct kw_job, waiter);
    job->ping_us = kw_clock_us() - job->sent_us;
    job->in_flight = false;
    if (!kw_job_has_ended(job))
        send_now(job, job->outbound, answered);
}

static void transmit(struct kw_task *task)
{
    struct kw_job *job = KW_CONTAINER(task, struct kw_job, task);
    if (!may_go_on(job))
        return;
    struct kw_backend_request ping = job->outbound;
    ping.bytes = KW_STR("*1\r\n$4\r\nPING\r\n");
    ping.replies = 1;
    if (job->send_flags & KW_JOB_PACED)
        send_now(job, ping, pinged);
    else
        send_now(job, job->outbound, answered);
}

struct kw_buf *kw_job_request(struct kw_job *job)
{
    kw_buf_clear(&job->request);
    return &job->request;
}

void kw_job_send_outbound(struct kw_job *job, struct kw_backend_request outbound, uint32_t flags,
                          kw_job_step *next)
{
    assert(!job->in_flight && !kw_job_has_ended(job)); /* one request at a time */
    job->outbound = outbound;
    job->outbound.bytes = kw_buf_str(&job->request);
    job->send_flags = flags;
    job->next = next;
    schedule(job,
             flags & KW_JOB_PACED && job->pacer.batch ? kw_pacer_gap_us(&job->pacer, job->pace) : 0,
             transmit);
}

void kw_job_send(struct kw_job *job, struct kw_str key, uint32_t flags, kw_job_step *next)
{
    kw_job_send_outbound(
        job, (struct kw_backend_request){.slot = kw_backend_slot(job->worker, key)}, flags, next);
}

void kw_job_send_to_node(struct kw_job *job, uint32_t commands, uint32_t flags, kw_job_step *next)
{
    struct kw_backend_request outbound = {
        .replies = commands, .slot = KW_NO_SLOT, .node = job->node};
    kw_job_send_outbound(job, outbound, flags, next);
}

void kw_job_next_primary(struct kw_job *job, struct kw_str reply)
{
    job->node = kw_backend_next_primary(job->worker, job->node);
    (job->node ? job->each_primary : job->after_primaries)(job, reply);
}

void kw_job_for_primaries(struct kw_job *job, kw_job_step *each, kw_job_step *then)
{
    job->node = NULL;
    job->each_primary = each;
    job->after_primaries = then;
    kw_job_next_primary(job, KW_STR(""));
}

void kw_job_open_link(struct kw_job *job)
{
    struct kw_node *node = kw_backend_node(job->worker, kw_backend_slot(job->worker, job->key));
    job->link = kw_link_open(kw_job_pool(job, 0), node, &kw_link_variable, &job->link);
}

void kw_job_send_on_link(struct kw_job *job, uint32_t commands, uint32_t flags, kw_job_step *next)
{
    assert(!job->kind->waits_out_outages); /* which would resend it on another link */
    job->send_flags = flags;
    job->next = next;
    job->waiter.done = answered;
    job->in_flight = true;
    if (job->link && !job->request.failed)
        kw_link_send(job->link, NULL, kw_buf_str(&job->request), commands, &job->waiter);
    else
        answered(&job->waiter, job->request.failed ? KW_REPLY_NO_MEMORY : KW_REPLY_UNREACHABLE);
}

uint32_t kw_job_batch_size(const struct kw_job *job)
{
    uint32_t batch = kw_pacer_batch(&job->pacer, job->pace, job->key.len ? job->total : 0);
    return (uint32_t)KW_MIN(batch, MOST_BATCH_BYTES / KW_MAX(job->element_size, 1U) + 1);
}

void kw_job_steer(struct kw_job *job, enum kw_job_verb verb)
{
    bool in_redis = job->kind->steer && job->kind->steer(job, verb);
    job->held = !in_redis && verb == KW_JOB_PAUSE;
    job->cancelled |= !in_redis && verb == KW_JOB_CANCEL;
    job->state = verb == KW_JOB_PAUSE ? KW_JOB_PAUSED : KW_JOB_RUNNING;
    if (job->cancelled && job->abandonable && job->in_flight && job->listed)
        return kw_job_end(job, KW_JOB_CANCELLED, "cancelled");
    if (job->parked && !job->held) {
        job->parked = false;
        kw_task_defer(job->worker, &job->task);
    }
}

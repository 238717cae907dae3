#include "proxy/cure/jobs/aside.h"

enum {
    AGAIN_MS = 200,
    GIVE_UP_MS = 3600 * 1000 /* by when KW_ASIDE_TTL has done it */
};

struct clearing {
    struct kw_job job; /* whose key is the hidden name */
    uint64_t builder;
};

static void attempt(struct kw_job *job, struct kw_str reply);

static void take_outcome(struct kw_job *job, struct kw_str reply)
{
    if ((kw_reply_is_outage(reply) || kw_reply_has_code(reply, "READONLY")) &&
        kw_now_ms(job->worker) - job->started_ms < GIVE_UP_MS)
        kw_job_sleep(job, AGAIN_MS, attempt);
    else
        kw_job_end(job, KW_JOB_DONE, "cleared");
}

/* On another link, this could overtake the builder's last batch. */
static void attempt(struct kw_job *job, KW_UNUSED struct kw_str reply)
{
    const struct kw_job *builder = kw_job_find(job->worker, ((struct clearing *)job)->builder);
    if (builder && builder->in_flight)
        return kw_job_sleep(job, AGAIN_MS, attempt);
    KW_WRITE_COMMAND(kw_job_request(job), KW_STR("UNLINK"), job->key);
    kw_job_send(job, job->key, KW_JOB_SEES_ERRORS, take_outcome);
}

void kw_aside_clear(struct kw_job *builder, struct kw_str name)
{
    static const struct kw_job_kind kind = {
        .name = "clear-aside", .size = sizeof(struct clearing), .start = attempt};
    struct clearing *clearing = kw_job_new(builder->worker, &kind, builder->db, name);
    if (!clearing)
        return;
    clearing->builder = builder->id;
    if ((clearing->job.login = builder->login))
        builder->login->refs++;
    kw_job_offer(&clearing->job, name);
}

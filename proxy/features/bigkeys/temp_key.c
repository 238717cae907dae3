/* Deletes a key that a job was building under a temporary name, and will not finish. */
#include "proxy/features/bigkeys/jobs.h"
#include "proxy/jobs/walk.h"

enum {
    AGAIN_MS = 200,
    GIVE_UP_MS = 3600 * 1000 /* by when KW_TEMP_KEY_TTL has done it */
};

struct cleanup {
    struct kw_job job; /* whose key is the hidden name */
    uint64_t builder;
    bool searched;          /* the other dbs, to which a SWAPDB may have taken it */
    struct kw_buf keyspace; /* the lines of INFO for those that are left */
};

static void attempt(struct kw_job *job, struct kw_str reply);

static void try_next_db(struct kw_job *job)
{
    struct kw_buf *keyspace = &((struct cleanup *)job)->keyspace;
    struct kw_str rest = kw_buf_str(keyspace);
    if (kw_keyspace_take(&rest, &job->db) < 0)
        return kw_job_done(job, KW_STR(""));
    keyspace->head += kw_buf_len(keyspace) - rest.len;
    attempt(job, KW_STR(""));
}

static void take_keyspace(struct kw_job *job, struct kw_str reply)
{
    kw_buf_add(&((struct cleanup *)job)->keyspace, kw_value_of(reply).text);
    try_next_db(job);
}

static void take_outcome(struct kw_job *job, struct kw_str reply)
{
    struct cleanup *cleanup = (struct cleanup *)job;
    if (kw_job_error_will_pass(reply) && kw_now_ms(job->worker) - job->started_ms < GIVE_UP_MS)
        return kw_job_sleep(job, AGAIN_MS, attempt);
    if (kw_reply_is_error(reply))
        return kw_job_done(job, reply);
    if (cleanup->searched)
        return try_next_db(job);
    cleanup->searched = true; /* a batch may have made it anew after a SWAPDB */
    KW_WRITE_COMMAND(kw_job_request(job), KW_STR("INFO"), KW_STR("keyspace"));
    kw_job_send(job, job->key, KW_JOB_SEES_ERRORS, take_keyspace);
}

/* Waits for the builder's last batch, which the UNLINK could overtake on another link. */
static void attempt(struct kw_job *job, KW_UNUSED struct kw_str reply)
{
    const struct kw_job *builder = kw_job_find(job->worker, ((struct cleanup *)job)->builder);
    if (builder && builder->in_flight)
        return kw_job_sleep(job, AGAIN_MS, attempt);
    KW_WRITE_COMMAND(kw_job_request(job), KW_STR("UNLINK"), job->key);
    kw_job_send(job, job->key, KW_JOB_SEES_ERRORS, take_outcome);
}

static void release(struct kw_job *job)
{
    kw_buf_free(&((struct cleanup *)job)->keyspace);
}

void kw_temp_key_delete(struct kw_job *builder, struct kw_str name)
{
    static const struct kw_job_kind kind = {.name = "delete-temp-key",
                                            .size = sizeof(struct cleanup),
                                            .start = attempt,
                                            .release = release};
    struct cleanup *cleanup = kw_job_new(builder->worker, &kind, builder->db, name);
    if (!cleanup)
        return;
    cleanup->builder = builder->id;
    if ((cleanup->job.login = builder->login))
        builder->login->refs++;
    kw_job_offer(&cleanup->job, name);
}

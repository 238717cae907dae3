#include "conf/text.h"
#include "policy/layout/names.h"
#include "policy/layout/scripts.h"
#include "proxy/core/log.h"
#include "proxy/split/background/jobs.h"
#include "proxy/split/background/records.h"

enum {
    TRANSIT_MS = 24 * 3600 * 1000
};

struct reclaim {
    struct kw_job job;
    uint32_t buckets;
    struct kw_buf prefix;
    uint64_t delay_ms;
    bool orphan;
};

static struct kw_chore chore_of(const struct reclaim *reclaim)
{
    return (struct kw_chore){reclaim->job.key, {reclaim->buckets, kw_buf_str(&reclaim->prefix)}};
}

static void take_step(struct kw_job *job, struct kw_str reply);

static void write_step(struct reclaim *reclaim)
{
    struct kw_job *job = &reclaim->job;
    struct kw_buf *out = kw_job_request(job);
    job->again = false;
    kw_script_on_key(out, &kw_script_reclaim, job->key, 6);
    kw_write_bulk_int(out, reclaim->buckets);
    kw_write_bulk(out, kw_buf_str(&reclaim->prefix));
    kw_write_bulk_int(out, (int64_t)job->done);
    kw_write_bulk_int(out, KW_MAX(kw_job_batch_size(job), 256U));
    kw_write_bulk_int(out, job->db);
    kw_write_word(out, reclaim->orphan ? "orphan" : "");
    out->failed |= reclaim->prefix.failed;
}

static void take_reprieve(struct kw_job *job, struct kw_str reply)
{
    if (kw_value_of(reply).number) {
        KW_SCOPED_BUF(key);
        kw_buf_add_escaped(&key, job->key);
        kw_log(KW_LOG_WARNING,
               "the buckets of %s in db %u have no marker; they are kept for a day, in case the "
               "key is being carried to or from another server",
               kw_text_of(&key), job->db);
    }
    kw_job_end(job, KW_JOB_DONE, "the buckets are kept for now");
}

static void take_step(struct kw_job *job, struct kw_str reply)
{
    struct reclaim *reclaim = (struct reclaim *)job;
    struct kw_str items = kw_value_of(reply).items, status = kw_value_next(&items).text;
    if (kw_str_is(status, "in-transit"))
        return kw_agenda_post_by(job, chore_of(reclaim), (int64_t)kw_unix_ms() + TRANSIT_MS,
                                 take_reprieve);
    int64_t number = kw_value_next(&items).number;
    struct kw_value last = kw_value_next(&items);
    if (kw_str_is(status, "live")) {
        kw_agenda_post(job, chore_of(reclaim), number < 0 ? -1 : number + 1);
        if (last.type == '$' && !kw_str_is(last.text, "unknown"))
            kw_move_resume(job->worker, job->db, job->key, false);
        return kw_job_end(job, KW_JOB_DONE, "the buckets are in use");
    }
    KW_METRIC(job->worker, split_buckets_reclaimed) += (uint64_t)last.number;
    if (!job->done || !number)
        kw_agenda_post(job, chore_of(reclaim),
                       number ? (int64_t)kw_unix_ms() + KW_CHORE_RETRY_MS : -1);
    job->done = number ? (uint64_t)number : job->total;
    if (!number)
        return kw_job_end(job, KW_JOB_DONE, "the buckets are deleted");
    kw_job_list(job, "reclaim");
    write_step(reclaim);
    kw_job_batch(job, kw_job_key_parcel(job), take_step);
}

static void first_step(struct kw_job *job, KW_UNUSED struct kw_str reply)
{
    kw_job_set_idle(job, false);
    job->done = 0;
    write_step((struct reclaim *)job);
    kw_job_send(job, job->key, 0, take_step);
}

static void start(struct kw_job *job, KW_UNUSED struct kw_str reply)
{
    uint64_t delay_ms = ((struct reclaim *)job)->delay_ms;
    kw_job_set_idle(job, delay_ms > 0);
    kw_job_sleep(job, delay_ms, first_step);
}

static void release(struct kw_job *job)
{
    kw_buf_free(&((struct reclaim *)job)->prefix);
}

struct kw_job *kw_reclaim_new(struct kw_worker *control, uint32_t db, struct kw_str key,
                              struct kw_layout layout, uint64_t delay_ms)
{
    static const struct kw_job_kind kind = {"reclaim", sizeof(struct reclaim), 16, true,
                                            start,     .release = release};
    struct reclaim *reclaim = kw_job_new(control, &kind, db, key);
    if (!reclaim)
        return NULL;
    reclaim->job.total = reclaim->buckets = layout.buckets;
    reclaim->delay_ms = delay_ms;
    kw_buf_add(&reclaim->prefix, layout.prefix);
    return &reclaim->job;
}

struct kw_job *kw_reclaim_orphan_new(struct kw_worker *control, uint32_t db,
                                     struct kw_layout layout, bool at_once)
{
    struct kw_job *job = kw_reclaim_new(control, db, kw_hidden_owner(layout.prefix), layout, 0);
    if (job)
        ((struct reclaim *)job)->orphan = !at_once;
    return job;
}

/* KEYWEIR REPAIR: runs lua/repair.lua, after looking for the buckets of a key with no marker. */
#include "conf/text.h"
#include "policy/layout/names.h"
#include "proxy/features/storage/split/damage.h"
#include "proxy/features/storage/split/jobs/inspection.h"
#include "proxy/features/storage/split/jobs/jobs.h"
#include "proxy/features/storage/split/jobs/orphan_scan.h"
#include "proxy/features/storage/split/jobs/records.h"
#include "proxy/jobs/write.h"
#include "proxy/runtime/random.h"

#include <inttypes.h>

struct repair {
    struct kw_orphan_scan scan;
    bool accepts_loss;
    struct kw_buf layouts; /* as the script's arguments */
    size_t layout_count;
    struct kw_buf outcome;
};

static void finish(struct kw_job *job, KW_UNUSED struct kw_str reply)
{
    kw_job_end(job, KW_JOB_DONE, "%s", kw_text_of(&((struct repair *)job)->outcome));
}

static void take_outcome(struct kw_job *job, struct kw_str reply)
{
    struct kw_str items = kw_value_of(reply).items, outcome = kw_value_next(&items).text;
    int64_t elements = kw_value_next(&items).number, lost = kw_value_next(&items).number;
    kw_job_result_int(job, "elements", elements);
    kw_job_result_int(job, "lost", lost);
    if (kw_str_is(outcome, "plain"))
        return kw_job_end(job, KW_JOB_FAILED, "there is no split key or bucket of that name");
    kw_move_resume(job->worker, job->db, job->key, true);
    if (kw_str_is(outcome, "evicted")) {
        kw_eviction_report(job->worker, job->db, job->key);
        return kw_job_end(job, KW_JOB_FAILED, "Redis had evicted a part of it, so it went whole");
    }
    if (kw_str_is(outcome, "damaged"))
        return kw_job_end(job, KW_JOB_FAILED,
                          "%" PRId64 " elements are lost and %" PRId64 " are left; restore a "
                          "snapshot with --replace, or go on without them with --accept-loss",
                          lost, elements);
    struct kw_buf *text = &((struct repair *)job)->outcome;
    if (lost)
        kw_buf_printf(text, "accepted the loss of %" PRId64 " elements; ", lost);
    else if (kw_str_is(outcome, "rebuilt"))
        kw_buf_printf(text, "restored its marker; ");
    kw_buf_printf(text, "it has %" PRId64 " elements", elements);
    kw_register(job, job->key, false, finish);
}

static void send_script(struct kw_job *job, KW_UNUSED struct kw_str reply)
{
    const struct repair *repair = (struct repair *)job;
    job->phase = "counting";
    struct kw_buf *out = kw_job_script(job, &kw_script_repair, 0, 2 + 2 * repair->layout_count);
    kw_write_word(out, repair->accepts_loss ? "accept" : "");
    kw_write_random(job->worker, out);
    kw_buf_add(out, kw_buf_str(&repair->layouts));
    out->failed |= repair->layouts.failed;
    kw_job_send(job, job->key, 0, take_outcome);
}

static void take_orphan(struct kw_orphan_scan *scan, struct kw_layout layout,
                        KW_UNUSED uint64_t seen)
{
    struct repair *repair = (struct repair *)scan;
    if (!kw_str_equal(kw_hidden_owner(layout.prefix), scan->walk.job.key))
        return;
    kw_write_bulk_int(&repair->layouts, layout.buckets);
    kw_write_bulk(&repair->layouts, layout.prefix);
    repair->layout_count++;
}

static void take_inspection(struct kw_job *job, struct kw_str reply)
{
    struct kw_inspection key = kw_inspection_of(reply);
    job->phase = "looking for its buckets";
    if (key.split || key.fault.len || key.emptied.len)
        send_script(job, reply);
    else
        kw_orphan_scan_start((struct kw_orphan_scan *)job, send_script);
}

static void start(struct kw_job *job, KW_UNUSED struct kw_str reply)
{
    kw_inspection_ask(job, take_inspection);
}

static void release(struct kw_job *job)
{
    struct repair *repair = (struct repair *)job;
    kw_orphan_scan_free(&repair->scan);
    kw_buf_free(&repair->layouts);
    kw_buf_free(&repair->outcome);
}

struct kw_job *kw_repair_new(struct kw_worker *control, uint32_t db, struct kw_str key,
                             bool accepts_loss)
{
    static const struct kw_job_kind kind = {"repair", sizeof(struct repair),
                                            .waits_out_outages = true, .start = start,
                                            .release = release};
    struct repair *repair = kw_job_new(control, &kind, db, key);
    if (!repair)
        return NULL;
    repair->scan.only_counts = true;
    repair->scan.on_orphan = take_orphan;
    repair->accepts_loss = accepts_loss;
    return &repair->scan.walk.job;
}

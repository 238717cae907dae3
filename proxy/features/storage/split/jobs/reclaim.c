/* Deletes the buckets of a layout whose marker has gone, or puts on the agenda when to look at them
 * again. lua/reclaim.lua decides which. */
#include "policy/layout/scripts.h"
#include "proxy/features/storage/split/damage.h"
#include "proxy/features/storage/split/jobs/inspection.h"
#include "proxy/features/storage/split/jobs/jobs.h"
#include "proxy/features/storage/split/jobs/records.h"
#include "proxy/runtime/random.h"

enum {
    /* A marker is looked for just before its deadline: one that has gone did not expire. */
    WAKE_AHEAD_MS = 700,
    LAST_LOOK_MS = 100,
    EVICTION_LOOK_MS = 250,
    SWEEP_AGAIN_MS = 2000
};

struct reclaim {
    struct kw_job job;
    uint32_t buckets;
    struct kw_buf prefix;
    enum kw_evidence evidence;
    bool newly_orphaned;
    uint64_t *deleted;
};

static struct kw_agenda_entry entry_of(const struct reclaim *reclaim)
{
    return (struct kw_agenda_entry){reclaim->job.key,
                                    {reclaim->buckets, kw_buf_str(&reclaim->prefix)}};
}

static void take_step(struct kw_job *job, struct kw_str reply);

static void send_step(struct reclaim *reclaim, uint32_t flags)
{
    static const char *const words[] = {"", "due", "swept", "ended", "freed"};
    struct kw_job *job = &reclaim->job;
    struct kw_buf *out = kw_job_request(job);
    job->again = false;
    kw_script_on_key(out, &kw_script_reclaim, job->key, 7);
    kw_write_bulk_int(out, reclaim->buckets);
    kw_write_bulk(out, kw_buf_str(&reclaim->prefix));
    kw_write_bulk_int(out, (int64_t)job->done);
    kw_write_bulk_int(out, KW_MAX(kw_job_batch_size(job), 256U));
    kw_write_bulk_int(out, job->db);
    kw_write_random(job->worker, out);
    kw_write_word(out, words[reclaim->evidence]);
    out->failed |= reclaim->prefix.failed;
    kw_job_send(job, job->key, flags, take_step);
}

static void start(struct kw_job *job, KW_UNUSED struct kw_str reply)
{
    kw_job_set_idle(job, false);
    job->done = 0;
    send_step((struct reclaim *)job, 0);
}

static void take_orphan_noted(struct kw_job *job, struct kw_str reply)
{
    const struct reclaim *reclaim = (struct reclaim *)job;
    if (kw_value_of(reply).number || reclaim->newly_orphaned) {
        KW_METRIC(job->worker, split_orphans_found)++;
        kw_warn_of_key(
            "buckets of", job->key, job->db,
            "have no marker, and are kept for a day; keyweir repair brings the key back, and "
            "keyweir orphans --free deletes them now");
    }
    kw_job_end(job, KW_JOB_DONE, "the buckets are kept for now");
}

static void take_live(struct reclaim *reclaim, struct kw_str items)
{
    struct kw_job *job = &reclaim->job;
    int64_t deadline = kw_value_next(&items).number;
    int64_t left_ms = deadline - kw_value_next(&items).number;
    struct kw_value eviction = kw_value_next(&items);
    if (!job->again)
        reclaim->evidence = KW_EVIDENCE_NONE;
    bool evictable = eviction.type == '$' && !kw_str_is(eviction.text, "unknown");
    if (evictable && !kw_memo_has(job->worker->split, KW_MEMO_LEFT_ALONE, job->db, job->key))
        kw_move_resume(job->worker, job->db, job->key, false);
    bool soon = deadline >= 0 && left_ms <= 2 * WAKE_AHEAD_MS && !job->parent;
    int64_t due = (int64_t)kw_unix_ms() + left_ms + (soon ? KW_AGENDA_RETRY_MS : -WAKE_AHEAD_MS);
    /* Evicting a marker frees no memory, so the buckets must follow it soon. */
    if (evictable)
        due = KW_MIN(due, (int64_t)kw_unix_ms() + EVICTION_LOOK_MS);
    kw_agenda_post(job, entry_of(reclaim), deadline < 0 ? -1 : due);
    if (!soon)
        return kw_job_end(job, KW_JOB_DONE, "the buckets are in use");
    kw_job_set_idle(job, true);
    kw_job_sleep(
        job,
        (uint64_t)(left_ms > LAST_LOOK_MS + 10 ? left_ms - LAST_LOOK_MS : KW_MAX(left_ms, 0) + 1),
        start);
}

static void take_dead(struct reclaim *reclaim, struct kw_str items)
{
    struct kw_job *job = &reclaim->job;
    int64_t next = kw_value_next(&items).number;
    uint64_t deleted = (uint64_t)kw_value_next(&items).number;
    KW_METRIC(job->worker, split_buckets_reclaimed) += deleted;
    if (reclaim->deleted)
        *reclaim->deleted += deleted;
    if (!job->done || !next)
        kw_agenda_post(job, entry_of(reclaim),
                       next ? (int64_t)kw_unix_ms() + KW_AGENDA_RETRY_MS : -1);
    job->done = next ? (uint64_t)next : job->total;
    if (!next)
        return kw_job_end(job, KW_JOB_DONE, "the buckets are deleted");
    kw_job_list(job, "reclaim");
    send_step(reclaim, KW_JOB_PACED);
}

/* Buckets with no owner record have only the agenda to say since when they are orphans. */
static void take_orphan(struct reclaim *reclaim, struct kw_str items)
{
    struct kw_job *job = &reclaim->job;
    int64_t due = (int64_t)kw_unix_ms() + kw_value_next(&items).number;
    struct kw_str record = kw_value_next(&items).text;
    reclaim->newly_orphaned = kw_str_is(record, "new");
    if (!kw_str_is(record, "none"))
        kw_agenda_post(job, entry_of(reclaim), due);
    kw_agenda_post_by(job, entry_of(reclaim), due, take_orphan_noted);
}

static void ask_for_sweep(struct reclaim *reclaim)
{
    struct kw_job *job = &reclaim->job;
    kw_agenda_post(job, entry_of(reclaim), (int64_t)kw_unix_ms() + SWEEP_AGAIN_MS);
    if (kw_memo_once(job->worker->split, KW_MEMO_SWEPT, job->db, KW_STR(""), SWEEP_AGAIN_MS / 2))
        kw_sweep_offer(job->worker, job->db);
    kw_job_end(job, KW_JOB_DONE, "the buckets wait for a sweep");
}

static void take_step(struct kw_job *job, struct kw_str reply)
{
    struct reclaim *reclaim = (struct reclaim *)job;
    struct kw_str items = kw_value_of(reply).items, status = kw_value_next(&items).text;
    if (kw_str_is(status, "live"))
        return take_live(reclaim, items);
    if (kw_str_is(status, "dead"))
        return take_dead(reclaim, items);
    if (kw_str_is(status, "orphan"))
        return take_orphan(reclaim, items);
    if (kw_str_is(status, "unsure"))
        return ask_for_sweep(reclaim);
    kw_agenda_post(job, entry_of(reclaim), -1);
    if (kw_str_is(status, "rebuilt")) {
        kw_warn_of_key("marker of", job->key, job->db,
                       "had been overwritten by a direct client, and is restored");
        kw_move_resume(job->worker, job->db, job->key, true);
        return start(job, reply);
    }
    struct kw_str key = kw_value_next(&items).text;
    bool emptied = kw_str_is(status, "emptied");
    if (emptied &&
        kw_memo_once(job->worker->split, KW_MEMO_LOGGED, job->db, key, KW_WARN_AGAIN_MS)) {
        KW_METRIC(job->worker, split_keys_damaged)++;
        kw_warn_of_key("marker of", key, job->db,
                       "has been emptied; its buckets are kept for keyweir repair");
    }
    if (emptied && reclaim->evidence == KW_EVIDENCE_FREED)
        kw_job_end(job, KW_JOB_FAILED, KW_EMPTIED ", or delete it");
    else
        kw_job_end(job, KW_JOB_DONE, "the buckets are kept");
}

static void release(struct kw_job *job)
{
    kw_buf_free(&((struct reclaim *)job)->prefix);
}

struct kw_job *kw_reclaim_new(struct kw_worker *control, uint32_t db, struct kw_str key,
                              struct kw_layout layout, enum kw_evidence evidence, uint64_t *deleted)
{
    static const struct kw_job_kind kind = {"reclaim", sizeof(struct reclaim), 16, true,
                                            start,     .release = release};
    struct reclaim *reclaim = kw_job_new(control, &kind, db, key);
    if (!reclaim)
        return NULL;
    reclaim->job.total = reclaim->buckets = layout.buckets;
    reclaim->evidence = evidence;
    reclaim->deleted = deleted;
    kw_buf_add(&reclaim->prefix, layout.prefix);
    return &reclaim->job;
}

struct kw_job *kw_reclaim_offer(struct kw_worker *control, uint32_t db, struct kw_str key,
                                struct kw_layout layout, enum kw_evidence evidence)
{
    KW_SCOPED_BUF(identity);
    kw_write_bulk(&identity, key);
    kw_buf_add(&identity, layout.prefix);
    struct kw_job *job =
        identity.failed ? NULL : kw_reclaim_new(control, db, key, layout, evidence, NULL);
    struct reclaim *standing = (struct reclaim *)kw_job_offer(job, kw_buf_str(&identity));
    if (standing)
        standing->evidence = KW_MAX(standing->evidence, evidence);
    return (struct kw_job *)standing;
}

void kw_reclaim_spawn(struct kw_job *parent, uint32_t db, const struct kw_marker *marker,
                      enum kw_evidence evidence)
{
    const struct kw_layout layouts[] = {marker->layout, marker->old};
    for (int at = 0; at < 1 + kw_marker_is_moving(marker); at++)
        kw_job_spawn(kw_reclaim_new(parent->worker, db, parent->key, layouts[at], evidence, NULL),
                     parent);
}

void kw_reclaim_ended(struct kw_job *job, struct kw_value fields)
{
    struct kw_marker marker;
    if (fields.type != '*' || kw_marker_parse(fields, &marker) != KW_MARKER_OK)
        return;
    job->phase = "deleting buckets";
    /* The job's login may lack the right to them. */
    kw_maintain_buckets(job->worker, job->db, job->key, &marker, KW_EVIDENCE_ENDED);
    kw_reclaim_spawn(job, job->db, &marker, KW_EVIDENCE_ENDED);
}

/* The periodic check of a db, for what nothing else would find: orphaned buckets, moves that were
 * left unfinished, markers that the registry lacks, and its entries that have no marker. */
#include "policy/layout/names.h"
#include "policy/layout/registry.h"
#include "proxy/features/storage/split/damage.h"
#include "proxy/features/storage/split/jobs/jobs.h"
#include "proxy/features/storage/split/jobs/orphan_scan.h"
#include "proxy/features/storage/split/jobs/records.h"

enum {
    LEAST_INTERVAL_MS = 10000,
    REST_FACTOR = 20, /* times as long as the last sweep took */
    LEAST_ENTRY_AGE_MS = 5000,
    MOST_NAMED = 5000 /* keys of patterns; above that, a pattern stays until merge --all */
};

struct sweep {
    struct kw_orphan_scan scan;
    struct kw_registry_read read;
    struct kw_registry registry;
    size_t named;
    struct kw_entry *entry; /* the one being tidied */
};

/* Returns the key's own entry if it has one, or else any pattern that covers it. */
static struct kw_entry *keep_entry(struct kw_orphan_scan *scan, struct kw_str key)
{
    const struct kw_registry *registry = &((struct sweep *)scan)->registry;
    struct kw_entry *entry = kw_registry_find(registry, key, false);
    if (entry || (entry = kw_registry_match(registry, key)))
        entry->in_use = true;
    return entry;
}

/* Orphans keep their entry too, since a db with no registry is not swept. */
static void take_orphan(struct kw_orphan_scan *scan, struct kw_layout layout,
                        KW_UNUSED uint64_t seen)
{
    keep_entry(scan, kw_hidden_owner(layout.prefix));
}

static bool check_marker(struct kw_orphan_scan *scan, struct kw_str key,
                         const struct kw_marker *marker)
{
    struct sweep *sweep = (struct sweep *)scan;
    struct kw_job *job = &scan->walk.job;
    const struct kw_entry *entry = keep_entry(scan, key);
    if (marker && marker->lost) /* its buckets may be back */
        kw_damage_audit(job->worker, job->db, key, KW_AUDIT_CHEAPLY, &kw_ignore);
    /* An earlier release's pattern slows every key under it, so list its keys by name. */
    bool unlisted = !entry || (entry->is_pattern &&
                               HASH_COUNT(sweep->registry.keys) + sweep->named++ < MOST_NAMED);
    if (marker && (unlisted || scan->node_evicts || kw_marker_is_moving(marker) ||
                   kw_marker_names_other_key(marker, key)))
        kw_move_resume(job->worker, job->db, key, unlisted);
    return true;
}

/* A key may have been split behind the scan, so what has lost its entry is looked at again. */
static void tidy_registry(struct kw_job *job, struct kw_str reply)
{
    struct sweep *sweep = (struct sweep *)job;
    uint64_t took_ms = kw_now_ms(job->worker) - job->started_ms;
    if (sweep->entry && kw_value_of(reply).number == 1 && sweep->entry->is_pattern)
        job->again = true;
    else if (sweep->entry && kw_value_of(reply).number == 1)
        kw_move_resume(job->worker, job->db, sweep->entry->text, true);
    while ((sweep->entry = kw_registry_next(&sweep->registry, sweep->entry)))
        if (!sweep->entry->in_use)
            return kw_unregister(job, sweep->entry->text, sweep->entry->is_pattern,
                                 LEAST_ENTRY_AGE_MS + took_ms, tidy_registry);
    kw_sweep_turn(job, KW_MAX(REST_FACTOR * took_ms, LEAST_INTERVAL_MS), true, kw_job_done);
}

static void read_registry(struct kw_job *job, struct kw_str reply)
{
    struct sweep *sweep = (struct sweep *)job;
    if (kw_registry_read_on(&sweep->read, reply, kw_job_request(job)))
        kw_job_send(job, KW_REGISTRY, 0, read_registry);
    else if (sweep->read.fields.failed ||
             !kw_registry_update(&sweep->registry, kw_registry_fields(&sweep->read), 0))
        kw_job_out_of_memory(job);
    else if (sweep->registry.unknown_version)
        kw_job_end(job, KW_JOB_FAILED, "the registry is in an unknown format");
    else
        kw_orphan_scan_start(&sweep->scan, tidy_registry);
}

static void start(struct kw_job *job, struct kw_str reply)
{
    struct sweep *sweep = (struct sweep *)job;
    kw_registry_free(&sweep->registry);
    kw_buf_clear(&sweep->read.fields);
    sweep->read.count = 0;
    read_registry(job, reply);
}

static void release(struct kw_job *job)
{
    struct sweep *sweep = (struct sweep *)job;
    kw_orphan_scan_free(&sweep->scan);
    kw_buf_free(&sweep->read.fields);
    kw_registry_free(&sweep->registry);
}

void kw_sweep_offer(struct kw_worker *control, uint32_t db)
{
    static const struct kw_job_kind kind = {"sweep", sizeof(struct sweep), 1, true,
                                            start,   .release = release};
    struct kw_orphan_scan *scan = kw_job_new(control, &kind, db, KW_STR(""));
    if (!scan)
        return;
    scan->on_marker = check_marker;
    scan->on_orphan = take_orphan;
    kw_job_offer(&scan->walk.job, KW_STR(""));
}

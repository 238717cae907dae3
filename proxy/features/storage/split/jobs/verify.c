/* KEYWEIR VERIFY: reads a hash or set to check its count and that each element is in its bucket. */
#include "policy/layout/names.h"
#include "policy/layout/scripts.h"
#include "proxy/features/storage/split/damage.h"
#include "proxy/features/storage/split/jobs/inspection.h"
#include "proxy/features/storage/split/jobs/jobs.h"
#include "proxy/jobs/write.h"

#include <inttypes.h>
#include <stdio.h>

enum {
    MOST_PASSES = 3
};

struct verify {
    struct kw_job job;
    bool is_hash;
    bool was_damaged;
    uint32_t buckets;
    unsigned passes;
    struct pass {
        uint32_t digest;
        uint64_t misplaced, stamp;
        bool changed;
    } pass;
};

static void start(struct kw_job *job, struct kw_str reply);
static void take_page(struct kw_job *job, struct kw_str reply);

static void ask_for_page(struct kw_job *job, struct kw_str cursor)
{
    KW_WRITE_STEM_SCRIPT(kw_job_request(job), &kw_script_page, job->key, cursor,
                         KW_NUMBER(kw_job_batch_size(job)), KW_STR("unchecked"));
    kw_job_send(job, job->key, KW_JOB_PACED, take_page);
}

static void check_bucket(struct verify *verify, struct kw_str bucket)
{
    int64_t buckets = kw_value_next(&bucket).number, index = kw_value_next(&bucket).number;
    struct kw_value items = kw_value_of(bucket);
    for (int64_t left = items.number; left > 0; left -= 1 + verify->is_hash) {
        struct kw_str element = kw_value_next(&items.items).text;
        struct kw_str value = verify->is_hash ? kw_value_next(&items.items).text : KW_STR("");
        verify->pass.digest = kw_digest_add(verify->pass.digest, element, value);
        verify->pass.misplaced += kw_element_crc(element) % buckets != index;
        verify->job.done++;
    }
}

static void report(struct kw_job *job, struct kw_str audit)
{
    struct verify *verify = (struct verify *)job;
    struct kw_str items = kw_value_of(audit).items, outcome = kw_value_next(&items).text;
    struct kw_marker marker;
    uint64_t lost =
        kw_marker_parse(kw_value_next(&items), &marker) == KW_MARKER_OK ? marker.lost : 0;
    kw_audit_take(job->worker, job->db, job->key, audit);
    const struct pass *pass = &verify->pass;
    char digest[9];
    snprintf(digest, sizeof digest, "%08" PRIx32, pass->digest);
    kw_report_bytes(&job->results, "crc32", kw_str_of(digest));
    kw_job_result_int(job, "elements", job->done);
    kw_job_result_int(job, "buckets", verify->buckets);
    kw_job_result_int(job, "misplaced", pass->misplaced);
    kw_job_result_int(job, "changed", pass->changed);
    kw_job_result_int(job, "lost", lost);
    if (lost)
        kw_job_end(job, KW_JOB_FAILED,
                   "it is damaged: the count is wrong, as %" PRIu64 " elements are lost; restore a "
                   "snapshot, or see keyweir repair",
                   lost);
    else if (pass->misplaced)
        kw_job_end(job, KW_JOB_FAILED, "%" PRIu64 " elements are in the wrong bucket",
                   pass->misplaced);
    else if (pass->changed)
        kw_job_end(job, KW_JOB_DONE,
                   "every element is in its bucket; the key kept changing, so %scrc32 %s is of no "
                   "one moment",
                   kw_str_is(outcome, "whole") ? "" : "its count is not checked and ", digest);
    else if (job->done != job->total)
        kw_job_end(job, KW_JOB_FAILED,
                   "the count is wrong: the marker says %" PRIu64 " and the buckets hold %" PRIu64,
                   job->total, job->done);
    else
        kw_job_end(job, KW_JOB_DONE, "ok, %" PRIu64 " elements, crc32 %s", job->done, digest);
}

/* Audits the key, so that its marker records what was found. */
static void conclude(struct verify *verify)
{
    struct kw_job *job = &verify->job;
    bool differs = !verify->pass.changed && (job->done != job->total) != verify->was_damaged;
    if (!verify->buckets)
        return report(job, KW_STR(""));
    kw_audit_write(kw_job_request(job), job->key, differs ? KW_AUDIT_FULLY : KW_AUDIT_CHEAPLY);
    kw_job_send(job, job->key, KW_JOB_AS_PROXY | KW_JOB_SEES_ERRORS, report);
}

static void take_page(struct kw_job *job, struct kw_str reply)
{
    struct verify *verify = (struct verify *)job;
    struct pass *pass = &verify->pass;
    struct kw_str items = kw_value_of(reply).items, cursor = kw_value_next(&items).text;
    job->total = (uint64_t)kw_value_next(&items).number;
    uint64_t stamp = (kw_hash(kw_value_next(&items).text) + job->total * 2) | 1;
    pass->changed |= pass->stamp && pass->stamp != stamp;
    pass->stamp = stamp;
    for (struct kw_value buckets = kw_value_of(items); buckets.number--;)
        check_bucket(verify, kw_value_next(&buckets.items).items);

    bool ended = kw_str_is(cursor, "0");
    /* A plain key has no stamp, and a scan of one that is being resized may repeat elements. */
    pass->changed |= ended && !verify->buckets && job->done != job->total;
    if (pass->changed && !pass->misplaced && verify->passes < MOST_PASSES)
        start(job, reply);
    else if (ended)
        conclude(verify);
    else
        ask_for_page(job, cursor);
}

static void take_inspection(struct kw_job *job, struct kw_str reply)
{
    struct verify *verify = (struct verify *)job;
    struct kw_inspection key = kw_inspection_of(reply);
    if (key.fault.len)
        return kw_job_end(job, KW_JOB_FAILED, "%.*s", (int)key.fault.len, key.fault.ptr);
    if (key.emptied.len)
        return kw_job_end(job, KW_JOB_FAILED, KW_EMPTIED);
    if (!key.can_split)
        return kw_job_end(job, KW_JOB_FAILED, "there is no hash or set of that name");
    verify->is_hash = kw_str_is(key.type_name, "hash");
    verify->buckets = key.split ? KW_MAX(key.marker.layout.buckets, key.marker.old.buckets) : 0;
    verify->was_damaged = key.split && key.marker.lost;
    verify->pass = (struct pass){0};
    verify->passes++;
    job->done = 0;
    job->total = key.count;
    job->element_size = key.element_size;
    job->phase = "reading";
    ask_for_page(job, KW_STR("0"));
}

static void start(struct kw_job *job, KW_UNUSED struct kw_str reply)
{
    kw_inspection_ask(job, take_inspection);
}

struct kw_job *kw_verify_new(struct kw_worker *control, uint32_t db, struct kw_str key,
                             enum kw_pace pace)
{
    static const struct kw_job_kind kind = {"verify", sizeof(struct verify),
                                            .waits_out_outages = true, .start = start};
    struct kw_job *job = kw_job_new(control, &kind, db, key);
    if (job)
        job->pace = pace;
    return job;
}

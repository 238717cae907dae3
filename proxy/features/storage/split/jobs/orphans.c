/* KEYWEIR ORPHANS: lists, in every db, buckets with no marker and split keys that lack elements. */
#include "conf/text.h"
#include "policy/layout/names.h"
#include "proxy/features/storage/split/jobs/jobs.h"
#include "proxy/features/storage/split/jobs/orphan_scan.h"

#include <inttypes.h>

enum {
    MOST_NAMED = 20,
    LONGEST_NAME = 200
};

struct orphan_listing {
    struct kw_orphan_scan scan;
    uint64_t orphans, buckets, damaged, freed, unknown;
    struct kw_buf names, *lines;
};

static void add_finding(struct orphan_listing *listing, struct kw_str key, uint64_t count,
                        const char *what)
{
    if (listing->orphans + listing->damaged > MOST_NAMED)
        return;
    KW_SCOPED_BUF(line);
    kw_buf_add_escaped(&line, (struct kw_str){key.ptr, KW_MIN(key.len, (size_t)LONGEST_NAME)});
    kw_buf_printf(&line, " in db %u has %" PRIu64 " %s", listing->scan.walk.job.db, count, what);
    kw_buf_printf(&listing->names, "; %s", kw_text_of(&line));
    if (listing->lines)
        kw_buf_printf(listing->lines, "%s\n", kw_text_of(&line));
}

static bool take_marker(struct kw_orphan_scan *scan, struct kw_str key,
                        const struct kw_marker *marker)
{
    struct orphan_listing *listing = (struct orphan_listing *)scan;
    if (marker && marker->lost) {
        listing->damaged++;
        add_finding(listing, key, marker->lost, "lost elements");
    }
    return true;
}

static void take_orphan(struct kw_orphan_scan *scan, struct kw_layout layout, uint64_t buckets)
{
    struct orphan_listing *listing = (struct orphan_listing *)scan;
    listing->orphans++;
    listing->buckets += buckets;
    add_finding(listing, kw_hidden_owner(layout.prefix), buckets, "orphaned buckets");
}

static void report(struct orphan_listing *listing)
{
    struct kw_job *job = &listing->scan.walk.job;
    bool frees = listing->scan.frees, failed = job->failed_children || (frees && listing->unknown);
    kw_job_result_int(job, "orphaned_keys", listing->orphans);
    kw_job_result_int(job, "orphans", listing->buckets);
    kw_job_result_int(job, "freed", listing->freed);
    kw_job_result_int(job, "damaged_keys", listing->damaged);
    KW_SCOPED_BUF(text);
    if (failed)
        kw_buf_printf(&text, "%s; ",
                      job->failed_children
                          ? kw_text_of(&job->message)
                          : "a marker of an unknown format may use any bucket in its db");
    if (frees)
        kw_buf_printf(&text, "freed %" PRIu64 " buckets; ", listing->freed);
    kw_job_end(job, failed ? KW_JOB_FAILED : KW_JOB_DONE,
               "%sfound %" PRIu64 " keys with orphaned buckets and %" PRIu64 " damaged ones%s%s",
               kw_text_of(&text), listing->orphans, listing->damaged, kw_text_of(&listing->names),
               listing->orphans + listing->damaged > MOST_NAMED ? " ..." : "");
}

static void next_db(struct kw_job *job, KW_UNUSED struct kw_str reply)
{
    struct orphan_listing *listing = (struct orphan_listing *)job;
    listing->freed += listing->scan.found.freed;
    listing->unknown += listing->scan.found.unknown;
    job->phase = "looking for split keys";
    if (kw_orphan_scan_next_db(&listing->scan))
        kw_orphan_scan_start(&listing->scan, next_db);
    else
        report(listing);
}

static void release(struct kw_job *job)
{
    struct orphan_listing *listing = (struct orphan_listing *)job;
    kw_orphan_scan_free(&listing->scan);
    kw_buf_free(&listing->names);
}

struct kw_job *kw_orphans_new(struct kw_worker *control, bool frees)
{
    static const struct kw_job_kind kind = {"orphans", sizeof(struct orphan_listing),
                                            .waits_out_outages = true,
                                            .start = kw_orphan_scan_find_dbs, .release = release};
    struct orphan_listing *listing = kw_job_new(control, &kind, 0, KW_STR(""));
    if (!listing)
        return NULL;
    listing->scan.only_counts = !frees;
    listing->scan.frees = frees;
    listing->scan.then = next_db;
    listing->scan.on_marker = take_marker;
    listing->scan.on_orphan = take_orphan;
    listing->scan.walk.job.abandonable = !frees;
    return &listing->scan.walk.job;
}

void kw_orphans_list(struct kw_job *parent, struct kw_buf *lines)
{
    struct orphan_listing *listing = (struct orphan_listing *)kw_orphans_new(parent->worker, false);
    if (listing)
        listing->lines = lines;
    kw_job_spawn((struct kw_job *)listing, parent);
}

/* Lists what has come apart in every db: buckets with no marker, and markers that lack elements. */
#include "conf/text.h"
#include "policy/layout/names.h"
#include "proxy/split/background/census.h"
#include "proxy/split/background/jobs.h"

#include <inttypes.h>

enum {
    MOST_NAMED = 20,
    LONGEST_NAME = 200
};

struct listing {
    struct kw_census census;
    uint64_t orphans, buckets, damaged, freed, unknown;
    struct kw_buf names, *lines;
};

static void add_finding(struct listing *listing, struct kw_str key, uint64_t count,
                        const char *what)
{
    if (listing->orphans + listing->damaged > MOST_NAMED)
        return;
    KW_SCOPED_BUF(line);
    kw_buf_add_escaped(&line, (struct kw_str){key.ptr, KW_MIN(key.len, (size_t)LONGEST_NAME)});
    kw_buf_printf(&line, " in db %u has %" PRIu64 " %s", listing->census.survey.job.db, count,
                  what);
    kw_buf_printf(&listing->names, "; %s", kw_text_of(&line));
    if (listing->lines)
        kw_buf_printf(listing->lines, "%s\n", kw_text_of(&line));
}

static bool take_marker(struct kw_census *census, struct kw_str key, const struct kw_marker *marker)
{
    struct listing *listing = (struct listing *)census;
    if (marker && marker->lost) {
        listing->damaged++;
        add_finding(listing, key, marker->lost, "lost elements");
    }
    return true;
}

static void take_orphan(struct kw_census *census, struct kw_layout layout, uint64_t buckets)
{
    struct listing *listing = (struct listing *)census;
    listing->orphans++;
    listing->buckets += buckets;
    add_finding(listing, kw_hidden_owner(layout.prefix), buckets, "orphaned buckets");
}

static void report(struct listing *listing)
{
    struct kw_job *job = &listing->census.survey.job;
    bool frees = listing->census.frees,
         failed = job->failed_children || (frees && listing->unknown);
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
    struct listing *listing = (struct listing *)job;
    listing->freed += listing->census.found.freed;
    listing->unknown += listing->census.found.unknown;
    job->phase = "looking for split keys";
    if (kw_census_next_db(&listing->census))
        kw_census_start(&listing->census, next_db);
    else
        report(listing);
}

static void start(struct kw_job *job, KW_UNUSED struct kw_str reply)
{
    kw_census_find_dbs((struct kw_census *)job, next_db);
}

static void release(struct kw_job *job)
{
    struct listing *listing = (struct listing *)job;
    kw_census_free(&listing->census);
    kw_buf_free(&listing->names);
}

struct kw_job *kw_orphans_new(struct kw_worker *control, bool frees, struct kw_buf *lines)
{
    static const struct kw_job_kind kind = {"orphans", sizeof(struct listing), .patient = true,
                                            .start = start, .release = release};
    struct listing *listing = kw_job_new(control, &kind, 0, KW_STR(""));
    if (!listing)
        return NULL;
    listing->census.only_counts = !frees;
    listing->census.frees = frees;
    listing->census.on_marker = take_marker;
    listing->census.on_orphan = take_orphan;
    listing->lines = lines;
    listing->census.survey.job.abandonable = !frees;
    return &listing->census.survey.job;
}

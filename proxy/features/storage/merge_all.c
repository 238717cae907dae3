/* merge --all: takes everything of keyweir's out of Redis, one db after another. Each round of a db
 * merges, deletes and unregisters what it finds, and only one that finds nothing ends the work. */
#include "conf/text.h"
#include "policy/layout/names.h"
#include "policy/layout/registry.h"
#include "proxy/features/storage/compress/back_out.h"
#include "proxy/features/storage/split/jobs/jobs.h"
#include "proxy/features/storage/split/jobs/orphan_scan.h"
#include "proxy/pipeline/query.h"
#include "proxy/shared/forms.h"

#include <inttypes.h>

enum {
    MOST_ROUNDS = 8,
    NAMED_KEYS = 10,
    LONGEST_NAME = 100
};

struct merge_all {
    struct kw_orphan_scan scan;
    unsigned round;

    /* For the report. */
    struct kw_orphan_counts totals;
    uint64_t expanded; /* compressed values */
    struct kw_buf names;
    struct kw_buf failure; /* of the first db that could not be cleared */
    struct kw_buf last;    /* what to say if the latest name that was found never goes */
};

static void write_rules(struct kw_buf *out, const struct kw_policy *policy)
{
    const char *lead = "; these rules would split keys again:";
    for (uint32_t at = 0; at < policy->rule_count; at++) {
        if (policy->rules[at].buckets) {
            kw_buf_printf(out, "%s %s", lead, policy->rules[at].name);
            lead = ",";
        }
    }
    for (uint32_t at = 0; at < policy->override_count; at++) {
        if (policy->overrides[at].change.buckets) {
            kw_buf_printf(out, "%s the override of ", lead);
            kw_buf_add_escaped(out, policy->overrides[at].pattern);
            lead = ",";
        }
    }
    lead = "; these rules would compress values again:";
    for (uint32_t at = 0; at < policy->rule_count; at++) {
        if (policy->rules[at].compress != KW_UNLIMITED) {
            kw_buf_printf(out, "%s %s", lead, policy->rules[at].name);
            lead = ",";
        }
    }
}

static void note_failure(struct merge_all *merge_all, const char *why)
{
    if (why && !kw_buf_len(&merge_all->failure))
        kw_buf_printf(&merge_all->failure, "db %u is not clear: %s", merge_all->scan.walk.job.db,
                      why);
}

static bool has_failed(const struct merge_all *merge_all)
{
    return kw_buf_len(&merge_all->failure) || merge_all->failure.failed;
}

static void report(struct merge_all *merge_all, const char *why)
{
    note_failure(merge_all, why);
    bool failure = has_failed(merge_all);
    struct kw_job *job = &merge_all->scan.walk.job;
    const struct kw_orphan_counts *all = &merge_all->totals;
    bool dry = merge_all->scan.only_counts;
    KW_SCOPED_BUF(text);
    if (failure) {
        kw_buf_add(&text, kw_buf_str(&merge_all->failure));
    } else {
        kw_buf_printf(&text, "%s %" PRIu64 " split keys", dry ? "would merge" : "merged",
                      all->markers);
        if (all->markers)
            kw_buf_printf(&text, " (%s%s)",
                          kw_text_of(&merge_all->names) + !merge_all->names.failed,
                          all->markers > NAMED_KEYS ? " ..." : "");
        kw_buf_printf(&text, " and %s %" PRIu64 " orphaned buckets and %" PRIu64 " other keys",
                      dry ? "delete" : "deleted", all->orphans, all->others);
    }
    if (merge_all->expanded)
        kw_buf_printf(&text, "; %s %" PRIu64 " compressed values",
                      dry ? "would expand" : "expanded", merge_all->expanded);
    write_rules(&text, job->worker->config->policy);
    kw_job_result_int(job, "compressed_values", merge_all->expanded);
    kw_job_result_int(job, "split_keys", all->markers);
    kw_job_result_int(job, "orphans", all->orphans);
    kw_job_result_int(job, "other_keys", all->others);
    kw_job_end(job, failure ? KW_JOB_FAILED : KW_JOB_DONE, "%s", kw_text_of(&text));
}

static void add_name(struct kw_buf *out, const char *lead, struct kw_str name)
{
    kw_buf_add(out, kw_str_of(lead));
    kw_buf_add_escaped(out, (struct kw_str){name.ptr, KW_MIN(name.len, (size_t)LONGEST_NAME)});
}

static void note_last(struct merge_all *merge_all, struct kw_str name)
{
    kw_buf_clear(&merge_all->last);
    add_name(&merge_all->last, "a proxy keeps making keys, such as ", name);
}

static bool merge(struct kw_orphan_scan *scan, struct kw_str key, const struct kw_marker *marker)
{
    struct merge_all *merge_all = (struct merge_all *)scan;
    struct kw_job *job = &scan->walk.job;
    note_last(merge_all, key);
    if (merge_all->totals.markers + scan->found.markers < NAMED_KEYS)
        add_name(&merge_all->names, " ", key);
    if (scan->only_counts || !marker)
        return true;
    struct kw_move_options options = {.goal = KW_GOAL_MERGE, .user = KW_STR("")};
    options.pace = kw_policy_match(job->worker->config->policy, key, job->db, options.user)->pace;
    kw_job_spawn(kw_move_new(job->worker, job->db, key, &options), job);
    return false;
}

static void unlink_name(struct kw_job *job, struct kw_str name)
{
    KW_SCOPED_BUF(command);
    KW_WRITE_COMMAND(&command, KW_STR("UNLINK"), name);
    kw_ask(kw_job_pool(job, 0), name, &command, 1, &kw_ignore);
}

/* The registry and the agenda stay until no key needs them. */
static void drop_hidden(struct kw_orphan_scan *scan, struct kw_str name, bool is_piece)
{
    note_last((struct merge_all *)scan, name);
    if (!is_piece && !scan->only_counts && !scan->found.unknown &&
        !kw_str_equal(name, KW_REGISTRY) && !kw_str_equal(name, KW_AGENDA))
        unlink_name(&scan->walk.job, name);
}

static void start_round(struct kw_job *job, struct kw_str reply);

static void conclude(struct kw_job *job, KW_UNUSED struct kw_str reply)
{
    report((struct merge_all *)job, job->failed_children ? kw_text_of(&job->message) : NULL);
}

static void next_db(struct kw_job *job, struct kw_str reply)
{
    struct merge_all *merge_all = (struct merge_all *)job;
    if (!kw_orphan_scan_next_db(&merge_all->scan)) {
        if (!merge_all->scan.only_counts && !has_failed(merge_all))
            KW_FORMS_CALL(finish_back_out, job);
        return kw_job_await(job, conclude);
    }
    merge_all->round = 0;
    start_round(job, reply);
}

static void wait_out_leases(struct kw_job *job, KW_UNUSED struct kw_str reply)
{
    job->phase = "waiting for every proxy to know";
    kw_job_sleep(job, KW_LEASE_MS, start_round);
}

static void end_round(struct kw_job *job, struct kw_str reply)
{
    struct merge_all *merge_all = (struct merge_all *)job;
    const struct kw_orphan_counts *found = &merge_all->scan.found;
    merge_all->totals.markers += found->markers;
    merge_all->totals.orphans += merge_all->scan.only_counts ? found->orphans : found->freed;
    merge_all->totals.others += found->others;
    if (found->unknown)
        return report(merge_all, "it has data in a format that this keyweir does not know");
    if (job->failed_children) { /* which says nothing of the other dbs */
        note_failure(merge_all, kw_text_of(&job->message));
        kw_buf_clear(&job->message);
        job->failed_children = 0;
        return next_db(job, reply);
    }
    if (merge_all->scan.only_counts || !(found->markers + found->orphans + found->others))
        return next_db(job, reply);
    if (++merge_all->round == MOST_ROUNDS)
        return report(merge_all, kw_text_of(&merge_all->last));
    if (merge_all->scan.any_in_use)
        return start_round(job, reply);
    unlink_name(job, KW_AGENDA);
    kw_expand_send_step(job, "unlink", wait_out_leases);
}

static void start_scan(struct kw_job *job, KW_UNUSED struct kw_str reply)
{
    struct kw_orphan_scan *scan = (struct kw_orphan_scan *)job;
    job->phase = scan->only_counts ? "looking for split keys" : "merging";
    kw_orphan_scan_start(scan, end_round);
}

static bool lists_form(struct kw_str registry, const struct kw_stored_form *form)
{
    for (struct kw_str fields = kw_value_of(registry).items; fields.len; kw_value_next(&fields))
        if (kw_str_starts(kw_value_next(&fields).text, kw_str_of(form->registry_prefix)))
            return true;
    return false;
}

static void take_registry(struct kw_job *job, struct kw_str reply)
{
    struct merge_all *merge_all = (struct merge_all *)job;
    struct kw_value version = kw_value_field(kw_value_of(reply), "version");
    if (version.text.len && !kw_str_is(version.text, "1"))
        return report(merge_all, "its registry is in a format that this keyweir does not know");
    job->phase = "undoing compression";
    KW_EACH_FORM (form, back_out)
        if (!merge_all->round || lists_form(reply, *form))
            (*form)->back_out(job, merge_all->scan.only_counts, &merge_all->expanded);
    kw_job_await(job, start_scan);
}

static void start_round(struct kw_job *job, KW_UNUSED struct kw_str reply)
{
    KW_WRITE_COMMAND(kw_job_request(job), KW_STR("HGETALL"), KW_REGISTRY);
    kw_job_send(job, KW_REGISTRY, 0, take_registry);
}

static void release(struct kw_job *job)
{
    struct merge_all *merge_all = (struct merge_all *)job;
    kw_orphan_scan_free(&merge_all->scan);
    kw_buf_free(&merge_all->names);
    kw_buf_free(&merge_all->last);
    kw_buf_free(&merge_all->failure);
}

struct kw_job *kw_merge_all_new(struct kw_worker *control, bool dry_run)
{
    static const struct kw_job_kind kind = {"merge-all", sizeof(struct merge_all),
                                            .waits_out_outages = true,
                                            .start = kw_orphan_scan_find_dbs, .release = release};
    struct kw_orphan_scan *scan = kw_job_new(control, &kind, 0, KW_STR(""));
    if (!scan)
        return NULL;
    scan->only_counts = dry_run;
    scan->frees = true;
    scan->then = next_db;
    scan->on_marker = merge;
    scan->on_hidden = drop_hidden;
    return &scan->walk.job;
}

/* Goes through a db for what nothing else would find, or to take everything of keyweir's out.
 *
 *   markers:       note the layouts in use, or merge each key
 *   hidden names:  a bucket of any other layout is a suspect
 *   markers again: clear the suspects that one uses after all
 *   then reclaim the rest, and tidy or delete the registry
 */
#include "conf/text.h"
#include "policy/layout/names.h"
#include "policy/layout/registry.h"
#include "proxy/cure/compress/catalog.h"
#include "proxy/cure/jobs/jobs.h"
#include "proxy/split/background/jobs.h"
#include "proxy/split/background/records.h"
#include "proxy/split/background/walk.h"
#include "proxy/split/state.h"

#include <inttypes.h>

enum {
    LEAST_INTERVAL_MS = 10000,
    REST_FACTOR = 20, /* times as long as the last sweep took */
    LEAST_ENTRY_AGE_MS = 5000,
    MOST_ROUNDS = 8,
    NAMED_KEYS = 10
};

struct tally {
    uint64_t markers, unknown, orphans, others;
};

struct sweep {
    struct kw_walk walk;
    enum kw_sweep_mode mode;
    struct kw_registry registry;
    /* Prefixes, each as a key; `used_ms` is 0 for one in use and otherwise its bucket count. */
    struct kw_registry layouts;
    struct kw_entry *entry; /* of the registry, being looked at */
    bool short_of_memory;

    struct kw_buf dbs, names;
    struct kw_buf last; /* what to say if the latest name that was found never goes */
    unsigned round;
    struct tally now, all;
    uint64_t expanded; /* compressed values */
};

static void start_round(struct kw_job *job, struct kw_str reply);

static struct kw_entry *note_layout(struct sweep *sweep, struct kw_str prefix, uint64_t buckets)
{
    struct kw_entry *layout = kw_registry_add(&sweep->layouts, prefix, false, 0);
    if (layout)
        layout->used_ms = buckets;
    sweep->short_of_memory |= !layout;
    return layout;
}

static void note_in_use(struct kw_walk *walk, KW_UNUSED struct kw_str key,
                        const struct kw_marker *marker)
{
    struct sweep *sweep = (struct sweep *)walk;
    sweep->now.unknown += !marker;
    if (marker)
        note_layout(sweep, marker->layout.prefix, 0);
    if (marker && kw_marker_is_moving(marker))
        note_layout(sweep, marker->old.prefix, 0);
}

static void see_to(struct sweep *sweep, struct kw_str key, const struct kw_marker *marker)
{
    struct kw_job *job = &sweep->walk.job;
    struct kw_entry *own = kw_registry_find(&sweep->registry, key, false);
    if (own)
        own->used_ms = 1;
    bool unlisted = !kw_registry_match(&sweep->registry, key);
    if (marker && (unlisted || sweep->walk.node_evicts || kw_marker_is_moving(marker) ||
                   kw_marker_is_astray(marker, key)))
        kw_move_resume(job->worker, job->db, key, unlisted);
}

static void spawn(struct sweep *sweep, struct kw_job *part)
{
    if (part)
        kw_job_spawn(part, &sweep->walk.job);
    sweep->short_of_memory |= !part;
}

static void note_name(struct sweep *sweep, struct kw_str name)
{
    kw_buf_clear(&sweep->last);
    kw_buf_add(&sweep->last, KW_STR("a proxy keeps making keys, such as "));
    kw_buf_add_escaped(&sweep->last, (struct kw_str){name.ptr, KW_MIN(name.len, 100U)});
}

static void visit_marker(struct kw_walk *walk, struct kw_str key, const struct kw_marker *marker)
{
    struct sweep *sweep = (struct sweep *)walk;
    struct kw_job *job = &walk->job;
    job->done++;
    note_name(sweep, key);
    if (sweep->all.markers + sweep->now.markers++ < NAMED_KEYS) {
        kw_buf_add(&sweep->names, KW_STR(" "));
        kw_buf_add_escaped(&sweep->names, (struct kw_str){key.ptr, KW_MIN(key.len, 100U)});
    }
    struct kw_move_order merge = {.goal = KW_GOAL_MERGE, .user = KW_STR("")};
    merge.pace = kw_policy_match(job->worker->config->policy, key, job->db, merge.user)->pace;
    if (sweep->mode == KW_SWEEP_MERGE_ALL && marker)
        spawn(sweep, kw_move_new(job->worker, job->db, key, &merge));
    else
        note_in_use(walk, key, marker);
    if (sweep->mode == KW_SWEEP_ORPHANS)
        see_to(sweep, key, marker);
}

static void unlink_name(struct kw_job *job, struct kw_str name)
{
    KW_SCOPED_BUF(command);
    KW_WRITE_COMMAND(&command, KW_STR("UNLINK"), name);
    kw_split_send(kw_job_lane(job, 0), name, &command, &kw_ignore);
}

static void visit_hidden(struct kw_walk *walk, struct kw_str name)
{
    struct sweep *sweep = (struct sweep *)walk;
    struct kw_str prefix;
    uint32_t index;
    if (!kw_bucket_parse(name, &prefix, &index)) {
        sweep->now.others++;
        note_name(sweep, name);
        if (sweep->mode == KW_SWEEP_MERGE_ALL && !sweep->now.unknown &&
            !kw_str_equal(name, KW_REGISTRY) && !kw_str_equal(name, KW_AGENDA))
            unlink_name(&walk->job, name);
        return;
    }
    const struct kw_entry *layout = kw_registry_find(&sweep->layouts, prefix, false);
    if (layout && !layout->used_ms)
        return;
    sweep->now.orphans++;
    note_name(sweep, name);
    note_layout(sweep, prefix, KW_MAX(layout ? layout->used_ms : 0, (uint64_t)index + 1));
}

static void end_sweep(struct kw_job *job, KW_UNUSED struct kw_str reply)
{
    kw_job_end(job, KW_JOB_DONE, "swept");
}

/* Patterns stay: a key may have come under one behind the scan. */
static void tidy_registry(struct kw_job *job, struct kw_str reply)
{
    struct sweep *sweep = (struct sweep *)job;
    uint64_t took_ms = kw_now_ms(job->worker) - job->started_ms;
    if (sweep->entry && kw_value_of(reply).number == 1)
        kw_move_resume(job->worker, job->db, sweep->entry->text, true);
    while ((sweep->entry = kw_registry_next(&sweep->registry, sweep->entry)))
        if (!sweep->entry->is_pattern && !sweep->entry->used_ms)
            return kw_unregister(job, sweep->entry->text, LEAST_ENTRY_AGE_MS + took_ms,
                                 tidy_registry);
    kw_sweep_write_turn(kw_job_request(job), KW_MAX(REST_FACTOR * took_ms, LEAST_INTERVAL_MS),
                        true);
    kw_job_send(job, KW_REGISTRY, 0, end_sweep);
}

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

static void report(struct sweep *sweep, const char *failure)
{
    struct kw_job *job = &sweep->walk.job;
    const struct tally *all = &sweep->all;
    bool dry = sweep->mode == KW_SWEEP_DRY_RUN;
    KW_SCOPED_BUF(text);
    if (failure) {
        kw_buf_printf(&text, "db %u is not clear: %s", job->db, failure);
    } else {
        kw_buf_printf(&text, "%s %" PRIu64 " split keys", dry ? "would merge" : "merged",
                      all->markers);
        if (all->markers)
            kw_buf_printf(&text, " (%s%s)", kw_text_of(&sweep->names) + !sweep->names.failed,
                          all->markers > NAMED_KEYS ? " ..." : "");
        kw_buf_printf(&text, " and %s %" PRIu64 " orphaned buckets and %" PRIu64 " other keys",
                      dry ? "delete" : "deleted", all->orphans, all->others);
    }
    if (sweep->expanded)
        kw_buf_printf(&text, "; %s %" PRIu64 " compressed values",
                      dry ? "would expand" : "expanded", sweep->expanded);
    write_rules(&text, job->worker->config->policy);
    kw_job_result_int(job, "compressed_values", sweep->expanded);
    kw_job_result_int(job, "split_keys", all->markers);
    kw_job_result_int(job, "orphans", all->orphans);
    kw_job_result_int(job, "other_keys", all->others);
    kw_job_end(job, failure ? KW_JOB_FAILED : KW_JOB_DONE, "%s", kw_text_of(&text));
}

static void conclude(struct kw_job *job, KW_UNUSED struct kw_str reply)
{
    report((struct sweep *)job, job->failed_children ? kw_text_of(&job->message) : NULL);
}

static void next_db(struct sweep *sweep)
{
    struct kw_str rest = kw_buf_str(&sweep->dbs);
    if (!kw_keyspace_next(&rest, &sweep->walk.job.db)) {
        if (sweep->mode == KW_SWEEP_MERGE_ALL)
            spawn(sweep, kw_catalog_removal_new(sweep->walk.job.worker));
        return kw_job_await(&sweep->walk.job, conclude);
    }
    kw_buf_take(&sweep->dbs, kw_buf_len(&sweep->dbs) - rest.len);
    sweep->round = 0;
    start_round(&sweep->walk.job, rest);
}

static void wait_out_leases(struct kw_job *job, KW_UNUSED struct kw_str reply)
{
    job->phase = "waiting for every proxy to know";
    kw_job_sleep(job, KW_LEASE_MS, start_round);
}

/* Only a round that finds nothing at all ends the work on a db. */
static void end_round(struct kw_job *job, struct kw_str reply)
{
    struct sweep *sweep = (struct sweep *)job;
    const struct tally *now = &sweep->now;
    if (sweep->mode == KW_SWEEP_ORPHANS)
        return tidy_registry(job, reply);
    sweep->all.markers += now->markers;
    sweep->all.orphans += now->orphans;
    sweep->all.others += now->others;
    if (now->unknown || sweep->registry.unknown_version)
        return report(sweep, "it has data in a format that this keyweir does not know");
    if (job->failed_children)
        return report(sweep, kw_text_of(&job->message));
    if (sweep->mode == KW_SWEEP_DRY_RUN || !(now->markers + now->orphans + now->others))
        return next_db(sweep);
    if (++sweep->round == MOST_ROUNDS)
        return report(sweep, kw_text_of(&sweep->last));
    for (struct kw_entry *layout = sweep->layouts.keys; layout; layout = layout->hh.next)
        if (!layout->used_ms)
            return start_round(job, reply);
    unlink_name(job, KW_AGENDA);
    kw_expand_write_step(job, "unlink");
    kw_job_send(job, KW_REGISTRY, 0, wait_out_leases);
}

/* A marker that cannot be read might use any bucket. */
static void reclaim_orphans(struct kw_job *job, KW_UNUSED struct kw_str reply)
{
    struct sweep *sweep = (struct sweep *)job;
    if (sweep->short_of_memory)
        return kw_job_end(job, KW_JOB_FAILED, "keyweir is out of memory");
    job->phase = "deleting orphans";
    bool safe = !sweep->now.unknown && sweep->mode != KW_SWEEP_DRY_RUN;
    for (struct kw_entry *each = sweep->layouts.keys; each && safe; each = each->hh.next) {
        struct kw_layout layout = {(uint32_t)each->used_ms, each->text};
        if (layout.buckets)
            spawn(sweep,
                  kw_reclaim_new(job->worker, job->db, kw_hidden_owner(each->text), layout, 0));
    }
    kw_job_await(job, end_round);
}

static void look_again(struct kw_job *job, struct kw_str reply)
{
    struct sweep *sweep = (struct sweep *)job;
    if (sweep->now.orphans || (sweep->mode == KW_SWEEP_MERGE_ALL && sweep->now.others))
        kw_walk_markers(&sweep->walk, note_in_use, reclaim_orphans);
    else
        end_round(job, reply);
}

static void look_for_hidden(struct kw_job *job, KW_UNUSED struct kw_str reply)
{
    job->phase = "looking for orphans";
    kw_walk_hidden((struct kw_walk *)job, visit_hidden, look_again);
}

static void look_for_markers(struct kw_job *job, KW_UNUSED struct kw_str reply)
{
    struct sweep *sweep = (struct sweep *)job;
    job->phase = sweep->mode == KW_SWEEP_MERGE_ALL ? "merging" : "looking for split keys";
    kw_walk_markers(&sweep->walk, visit_marker, look_for_hidden);
}

static void take_registry(struct kw_job *job, struct kw_str reply)
{
    struct sweep *sweep = (struct sweep *)job;
    if (!kw_registry_update(&sweep->registry, kw_value_of(reply), 0))
        return kw_job_end(job, KW_JOB_FAILED, "keyweir is out of memory");
    if (sweep->registry.unknown_version)
        return report(sweep, "its registry is in a format that this keyweir does not know");
    job->phase = "undoing compression";
    if (sweep->mode != KW_SWEEP_ORPHANS &&
        (!sweep->round || kw_str_contains(reply, KW_STR("\nz:"))))
        spawn(sweep, kw_expand_new(job->worker, job->db, sweep->mode == KW_SWEEP_DRY_RUN,
                                   &sweep->expanded));
    kw_job_await(job, look_for_markers);
}

static void start_round(struct kw_job *job, KW_UNUSED struct kw_str reply)
{
    struct sweep *sweep = (struct sweep *)job;
    kw_registry_free(&sweep->registry);
    kw_registry_free(&sweep->layouts);
    sweep->now = (struct tally){0};
    KW_WRITE_COMMAND(kw_job_request(job), KW_STR("HGETALL"), KW_REGISTRY);
    kw_job_send(job, KW_REGISTRY, 0, take_registry);
}

/* On a Cluster, the node that was asked may have no key in a db that others have some in. */
static void take_keyspace(struct kw_job *job, struct kw_str reply)
{
    struct sweep *sweep = (struct sweep *)job;
    struct kw_walk *walk = &sweep->walk;
    struct kw_str info = kw_value_of(reply).text;
    for (uint32_t db, listed; kw_keyspace_next(&info, &db);) {
        struct kw_str known = kw_buf_str(&sweep->dbs);
        bool is_new = true;
        while (kw_keyspace_next(&known, &listed))
            is_new &= listed != db;
        if (is_new)
            kw_buf_printf(&sweep->dbs, "db%u\n", db);
    }
    if (sweep->dbs.failed)
        return kw_job_end(job, KW_JOB_FAILED, "keyweir is out of memory");
    if (!(walk->node = kw_backend_next_primary(job->worker, walk->node)))
        return next_db(sweep);
    KW_WRITE_COMMAND(kw_job_request(job), KW_STR("INFO"), KW_STR("keyspace"));
    kw_job_send_parcel(job, (struct kw_parcel){.slot = KW_NO_SLOT, .node = walk->node}, 0,
                       take_keyspace);
}

static void start(struct kw_job *job, struct kw_str reply)
{
    if (((struct sweep *)job)->mode == KW_SWEEP_ORPHANS)
        return start_round(job, reply);
    /* This answer also means that a Cluster's nodes are known. */
    KW_WRITE_COMMAND(kw_job_request(job), KW_STR("INFO"), KW_STR("keyspace"));
    kw_job_send(job, KW_REGISTRY, 0, take_keyspace);
}

static void release(struct kw_job *job)
{
    struct sweep *sweep = (struct sweep *)job;
    kw_registry_free(&sweep->registry);
    kw_registry_free(&sweep->layouts);
    kw_buf_free(&sweep->walk.page);
    kw_buf_free(&sweep->dbs);
    kw_buf_free(&sweep->names);
    kw_buf_free(&sweep->last);
}

struct kw_job *kw_sweep_new(struct kw_worker *control, uint32_t db, enum kw_sweep_mode mode)
{
    static const struct kw_job_kind kind = {"sweep", sizeof(struct sweep), 1, true,
                                            start,   .release = release};
    struct sweep *sweep = kw_job_new(control, &kind, db, KW_STR(""));
    if (!sweep)
        return NULL;
    sweep->mode = mode;
    sweep->walk.job.name = mode == KW_SWEEP_ORPHANS ? "sweep" : "merge-all";
    return &sweep->walk.job;
}

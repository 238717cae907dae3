/* KEYWEIR TRIM, and the walk that trims the keys of a rule. lua/trim.lua does the work. */
#include "conf/text.h"
#include "policy/bigkeys/archive.h"
#include "policy/bigkeys/scripts.h"
#include "proxy/features/bigkeys/pipe.h"
#include "proxy/features/bigkeys/trim_log.h"
#include "proxy/jobs/walk.h"

#include <inttypes.h>

enum {
    LONGEST_BOUND = 64,
    TRIMS_AT_ONCE = 2
};

#define LAST_ID "18446744073709551615-18446744073709551615"

static const char *const unit_names[] = {"", "s", "ms", "us", "ns"};

struct trim {
    struct kw_job job;
    uint64_t keep, age_ms; /* or KW_UNLIMITED */
    char below[LONGEST_BOUND];
    enum kw_list_end oldest;
    enum kw_time_unit unit;
    bool dry, saves, force, more;
    enum kw_key_type type;
    uint64_t length;
    uint64_t counted, needed; /* a stream's entries that are due, and those that groups need */
    struct kw_buf group;      /* one that needs some, as text; empty if none does */
    struct kw_buf saved;      /* the arguments of the next `drop` or `count` */
    size_t saved_count;
    struct kw_buf rule;        /* of a scheduled trim */
    struct kw_buf skip_reason; /* why that rule does not apply to the key */
};

/* One run of a rule's schedule, and the parent of each key's trim. */
struct rule_trim {
    struct kw_walk walk;
    struct kw_trim_log *log;
    uint64_t removed, left_alone;
};

static void write_optional(struct kw_buf *out, uint64_t number)
{
    if (number == KW_UNLIMITED)
        kw_write_word(out, "");
    else
        kw_write_bulk_int(out, (int64_t)number);
}

static struct kw_buf *write_step(struct trim *trim, const char *step, size_t arguments)
{
    static const char *const ends[] = {"", "head", "tail"};
    struct kw_buf *out = kw_job_request(&trim->job);
    KW_SCOPED_BUF(name);
    kw_buf_printf(&name, "%s %s", step, kw_key_type_name(trim->type));
    kw_script_start(out, &kw_script_trim, 1, 5 + arguments);
    kw_write_bulk(out, trim->job.key);
    kw_write_bulk(out, kw_buf_str(&name));
    write_optional(out, trim->keep);
    kw_write_word(out, trim->below);
    kw_write_word(out, ends[trim->oldest]);
    kw_write_word(out, trim->force ? "force" : "");
    out->failed |= name.failed || trim->saved.failed;
    return out;
}

static void note_group(struct trim *trim, struct kw_value name)
{
    if (name.type != '$' || kw_buf_len(&trim->group))
        return;
    kw_buf_add(&trim->group, KW_STR("group '"));
    kw_buf_add_escaped(&trim->group, (struct kw_str){name.text.ptr, KW_MIN(name.text.len, 200U)});
    kw_buf_add(&trim->group, KW_STR("'"));
}

static void finish(struct kw_job *job, KW_UNUSED struct kw_str reply)
{
    struct trim *trim = (struct trim *)job;
    bool held_up = kw_buf_len(&trim->group) && !job->parent;
    KW_SCOPED_BUF(why);
    kw_job_result_int(job, "length", trim->length);
    kw_job_result_int(job, trim->dry ? "would_remove" : "removed", job->done);
    if (trim->needed) {
        kw_job_result_int(job, "needed_by_groups", trim->needed);
        kw_buf_printf(&why,
                      ": %" PRIu64 " of the %" PRIu64 " that are due are unread or unacknowledged, "
                      "as by consumer %s",
                      trim->needed, trim->counted, kw_text_of(&trim->group));
    } else if (held_up) {
        kw_buf_printf(&why, ": the next is unread or unacknowledged by consumer %s",
                      kw_text_of(&trim->group));
    }
    kw_job_end(job, held_up && !trim->dry ? KW_JOB_FAILED : KW_JOB_DONE,
               "%s %" PRIu64 " of %" PRIu64 " entries%s%s", trim->dry ? "would remove" : "removed",
               job->done, trim->length, kw_text_of(&why),
               held_up ? "; removing those needs --force" : "");
}

static void next_batch(struct kw_job *job, struct kw_str reply);

static void count_removed(struct kw_job *job, struct kw_value count)
{
    job->done += (uint64_t)count.number;
    KW_METRIC(job->worker, entries_trimmed) += (uint64_t)count.number;
}

static void take_dropped(struct kw_job *job, struct kw_str reply)
{
    struct trim *trim = (struct trim *)job;
    struct kw_str items = kw_value_of(reply).items;
    count_removed(job, kw_value_next(&items));
    note_group(trim, kw_value_next(&items));
    trim->more &= !kw_buf_len(&trim->group);
    next_batch(job, reply);
}

static void drop(struct kw_job *job, KW_UNUSED struct kw_str reply)
{
    struct trim *trim = (struct trim *)job;
    kw_buf_add(write_step(trim, "drop", trim->saved_count), kw_buf_str(&trim->saved));
    kw_job_send(job, job->key, 0, take_dropped);
}

/* Offers the entries to the subcommand. They are removed only once it has them on disk. */
static void save(struct trim *trim, struct kw_value entries)
{
    bool from_tail = trim->type == KW_TYPE_LIST && trim->oldest == KW_END_TAIL;
    kw_records_add(&trim->job.pipe.page, from_tail ? KW_RECORD_FRONT : KW_RECORD_ADD, trim->type,
                   entries);
    trim->saved_count = (size_t)entries.number;
    kw_buf_clear(&trim->saved);
    while (entries.items.len) {
        struct kw_value entry = kw_value_next(&entries.items);
        kw_buf_add(&trim->saved,
                   trim->type == KW_TYPE_STREAM ? kw_value_next(&entry.items).raw : entry.raw);
    }
    kw_pipe_open(&trim->job, KW_PIPE_OFFERING_FOR_ACK, drop);
}

static void take_batch(struct kw_job *job, struct kw_str reply)
{
    struct trim *trim = (struct trim *)job;
    struct kw_str items = kw_value_of(reply).items;
    struct kw_value result = kw_value_next(&items);
    trim->more = kw_value_next(&items).number;
    note_group(trim, kw_value_next(&items));
    if (trim->saves && result.number)
        return save(trim, result);
    count_removed(job, result);
    next_batch(job, reply);
}

static void next_batch(struct kw_job *job, struct kw_str reply)
{
    struct trim *trim = (struct trim *)job;
    if (!trim->more)
        return finish(job, reply);
    kw_write_bulk_int(write_step(trim, trim->saves ? "peek" : "cut", 1),
                      kw_pacer_batch(&job->pacer, job->pace, trim->length));
    kw_job_send(job, job->key, KW_JOB_PACED, take_batch);
}

static void act_on_plan(struct trim *trim, uint64_t due)
{
    struct kw_job *job = &trim->job;
    job->total = due;
    job->done = trim->dry ? due : 0;
    if (trim->dry || trim->needed)
        return finish(job, KW_STR(""));
    job->phase = "trimming";
    if (trim->saves)
        kw_archive_write_head(&(struct kw_archive){.type = trim->type}, &job->pipe.page, job->key);
    kw_pipe_open(job, KW_PIPE_OFFERING_FOR_ACK, next_batch);
}

static void count_after(struct trim *trim, struct kw_str id);

static void take_count(struct kw_job *job, struct kw_str reply)
{
    struct trim *trim = (struct trim *)job;
    struct kw_str items = kw_value_of(reply).items;
    trim->counted += (uint64_t)kw_value_next(&items).number;
    struct kw_str id = kw_value_next(&items).text;
    trim->needed += (uint64_t)kw_value_next(&items).number;
    note_group(trim, kw_value_next(&items));
    if (id.len && !kw_str_is(id, LAST_ID) && trim->counted < trim->length)
        count_after(trim, id);
    else
        act_on_plan(trim, trim->counted);
}

static void count_after(struct trim *trim, struct kw_str id)
{
    struct kw_job *job = &trim->job;
    kw_buf_clear(&trim->saved);
    kw_buf_printf(&trim->saved, "%s%.*s", id.len ? "(" : "-", (int)id.len, id.ptr);
    struct kw_buf *out = write_step(trim, "count", 3);
    kw_write_bulk_int(out, kw_pacer_batch(&job->pacer, job->pace, trim->length));
    kw_write_bulk(out, kw_buf_str(&trim->saved));
    kw_write_bulk_int(out, (int64_t)trim->counted);
    kw_job_send(job, job->key, KW_JOB_PACED, take_count);
}

static void set_bound(struct trim *trim, struct kw_str text)
{
    *(char *)mempcpy(trim->below, text.len ? text.ptr : "", KW_MIN(text.len, LONGEST_BOUND - 1)) =
        0;
}

static void take_plan(struct kw_job *job, struct kw_str reply)
{
    struct trim *trim = (struct trim *)job;
    struct kw_str items = kw_value_of(reply).items;
    trim->type = kw_key_type_named(kw_value_next(&items).text);
    trim->length = (uint64_t)kw_value_next(&items).number;
    int64_t due = kw_value_next(&items).number;
    set_bound(trim, kw_value_next(&items).text);
    kw_buf_add(&trim->skip_reason, kw_value_next(&items).text);
    trim->more = due;
    /* An operator's trim first counts what consumer groups need; a scheduled one removes what it
     * may. */
    if (due >= 0 || job->parent || (trim->force && !trim->dry))
        return act_on_plan(trim, (uint64_t)KW_MAX(due, 0));
    job->phase = "counting";
    count_after(trim, KW_STR(""));
}

static void start(struct kw_job *job, KW_UNUSED struct kw_str reply)
{
    struct trim *trim = (struct trim *)job;
    struct kw_buf *out = write_step(trim, "plan", 3);
    write_optional(out, trim->age_ms);
    kw_write_word(out, unit_names[trim->unit]);
    kw_write_word(out, job->parent ? "" : "strict");
    kw_job_send(job, job->key, 0, take_plan);
}

/* Logs the removal here, which a proxy that stops halfway also reaches. */
static void release(struct kw_job *job)
{
    struct trim *trim = (struct trim *)job;
    if (kw_buf_len(&trim->rule) && job->done)
        kw_trim_log_removal(kw_text_of(&trim->rule), job, trim->length);
    kw_buf_free(&trim->saved);
    kw_buf_free(&trim->group);
    kw_buf_free(&trim->rule);
    kw_buf_free(&trim->skip_reason);
}

static void ended(struct kw_job *job)
{
    struct trim *trim = (struct trim *)job;
    struct rule_trim *run = (struct rule_trim *)job->parent;
    if (!run)
        return;
    const char *why = job->state == KW_JOB_FAILED ? kw_text_of(&job->message)
                      : kw_buf_len(&trim->group)  ? "entries are unread or unacknowledged by "
                                                    "consumer "
                                                  : kw_text_of(&trim->skip_reason);
    run->removed += job->done;
    if (*why) {
        run->left_alone++;
        kw_trim_log_passed_over(run->log, job, why, kw_text_of(&trim->group));
    }
}

static const struct kw_job_kind trim_kind = {.name = "trim",
                                             .size = sizeof(struct trim),
                                             .most_at_once = TRIMS_AT_ONCE,
                                             .waits_out_outages = true,
                                             .start = start,
                                             .ended = ended,
                                             .release = release};

enum kw_time_unit kw_time_unit_named(struct kw_str name)
{
    for (enum kw_time_unit unit = KW_UNIT_S; unit <= KW_UNIT_NS; unit++)
        if (kw_str_is(name, unit_names[unit]))
            return unit;
    return KW_UNIT_NONE;
}

/* Takes the options that are checked once all have been read. Returns what is wrong, or NULL. */
static const char *apply_words(struct trim *trim, bool has_limit, struct kw_str below,
                               struct kw_str oldest, struct kw_str unit)
{
    if (!has_limit && !below.len)
        return "say what to remove, with KEEP, BELOW or AGE";
    if (below.len >= LONGEST_BOUND || (below.len && memchr(below.ptr, 0, below.len)))
        return "BELOW takes a score or a stream id";
    if (oldest.ptr && !kw_str_is(oldest, "head") && !kw_str_is(oldest, "tail"))
        return "OLDEST takes head or tail";
    if (unit.ptr && !(trim->unit = kw_time_unit_named(unit)))
        return "UNIT takes s, ms, us or ns";
    if (oldest.ptr)
        trim->oldest = kw_str_is(oldest, "head") ? KW_END_HEAD : KW_END_TAIL;
    set_bound(trim, below);
    trim->saves &= !trim->dry;
    return NULL;
}

static void take_rule(struct trim *trim, const struct kw_rule *rule)
{
    trim->job.abandonable = true;
    trim->job.pace = rule->pace;
    trim->oldest = rule->trim_oldest;
    trim->unit = rule->trim_unit;
}

struct kw_job *kw_trim_make(const struct kw_job_order *order)
{
    struct trim *trim = kw_job_on_key(order, &trim_kind);
    if (!trim)
        return NULL;
    take_rule(trim, kw_order_rule(order));
    trim->keep = trim->age_ms = KW_UNLIMITED;
    bool has_limit = false;
    struct kw_str below = {0}, oldest = {0}, unit = {0};
    const struct kw_keyword keywords[] = {
        {"KEEP", &has_limit, .measure = &kw_counts, &trim->keep},
        {"BELOW", .text = &below},
        {"AGE", &has_limit, .measure = &kw_durations, &trim->age_ms},
        {"OLDEST", .text = &oldest},
        {"UNIT", .text = &unit},
        {"FORCE", .given = &trim->force},
        {"DRYRUN", .given = &trim->dry},
        {"SAVE", .given = &trim->saves},
        {0}};
    struct kw_job *job = kw_keywords_read(order->request, 1, keywords, &trim->job);
    const char *mistake = job ? apply_words(trim, has_limit, below, oldest, unit) : NULL;
    if (!mistake)
        return job;
    kw_write_error(&order->request->reply, "ERR %s", mistake);
    kw_job_free(job);
    return NULL;
}

/* Overrides are left out: they come from clients, and this runs with the proxy's rights. */
static void trim_page(struct kw_walk *walk)
{
    struct rule_trim *run = (struct rule_trim *)walk;
    struct kw_job *job = &walk->job;
    const struct kw_policy *policy = job->worker->config->policy;
    for (size_t i = 0; i < walk->count; i++) {
        const struct kw_rule *rule =
            &policy->rules[kw_policy_match(policy, walk->names[i], job->db, KW_STR(""))->index];
        if (strcmp(rule->name, run->log->rule) != 0 || !kw_rule_trims(rule))
            continue;
        struct trim *trim = kw_job_new(job->worker, &trim_kind, job->db, walk->names[i]);
        if (!trim)
            continue;
        take_rule(trim, rule);
        trim->keep = rule->trim_length;
        trim->age_ms = rule->trim_age;
        set_bound(trim, kw_str_of(rule->trim_score ? rule->trim_score : ""));
        kw_buf_add(&trim->rule, kw_str_of(rule->name));
        kw_job_spawn(&trim->job, job);
    }
    kw_job_await(job, kw_walk_go_on);
}

static void end_run(struct kw_job *job, KW_UNUSED struct kw_str reply)
{
    struct rule_trim *run = (struct rule_trim *)job;
    kw_job_result_int(job, "removed", run->removed);
    kw_job_result_int(job, "left_alone", run->left_alone);
    kw_trim_log_run(run->log);
    kw_job_end(job, job->failed_children ? KW_JOB_FAILED : KW_JOB_DONE,
               "removed %" PRIu64 " entries under rule %s%s%s", run->removed, run->log->rule,
               job->failed_children ? ", but not from " : "", kw_text_of(&job->message));
}

struct kw_job *kw_scheduled_trim_new(struct kw_worker *control, const struct kw_rule *rule,
                                     struct kw_trim_log *log)
{
    static const struct kw_job_kind kind = {.name = "trim-rule",
                                            .size = sizeof(struct rule_trim),
                                            .start = kw_walk_start,
                                            .release = kw_walk_free};
    struct rule_trim *run = kw_job_new(control, &kind, 0, KW_STR(""));
    if (!run)
        return NULL;
    run->log = log;
    run->walk.job.phase = "trimming";
    run->walk.job.abandonable = true;
    run->walk.on_page = trim_page;
    run->walk.allows_incomplete = true; /* the next run finds what this one misses */
    run->walk.then = end_run;
    run->walk.job.pace = rule->pace;
    if (rule->patterns.count == 1)
        kw_buf_add(&run->walk.match, rule->patterns.items[0]);
    return &run->walk.job;
}

/* KEYWEIR TRIM, and the walk that trims the keys of a rule. lua/trim.lua does the work. */
#include "conf/text.h"
#include "policy/cure/archive.h"
#include "policy/cure/scripts.h"
#include "proxy/cure/jobs/hatch.h"
#include "proxy/jobs/survey.h"

#include <inttypes.h>

enum {
    LONGEST_BOUND = 64,
    TRIMS_AT_ONCE = 2
};

struct trim {
    struct kw_job job;
    struct kw_hatch hatch;
    uint64_t keep, age_ms; /* or KW_UNLIMITED */
    char below[LONGEST_BOUND];
    enum kw_list_end oldest;
    bool dry, saves, more;
    enum kw_key_type type;
    uint64_t length;
    uint64_t *tally;
    struct kw_buf saved; /* the arguments of the next `drop` or `count` */
    size_t saved_count;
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
    kw_script_start(out, &kw_script_trim, 1, 4 + arguments);
    kw_write_bulk(out, trim->job.key);
    kw_write_bulk(out, kw_buf_str(&name));
    write_optional(out, trim->keep);
    kw_write_word(out, trim->below);
    kw_write_word(out, ends[trim->oldest]);
    out->failed |= name.failed || trim->saved.failed;
    return out;
}

static void finish(struct kw_job *job, KW_UNUSED struct kw_str reply)
{
    struct trim *trim = (struct trim *)job;
    kw_job_result_int(job, "length", trim->length);
    kw_job_result_int(job, trim->dry ? "would_remove" : "removed", job->done);
    if (trim->tally)
        *trim->tally += job->done;
    if (!trim->dry)
        KW_METRIC(job->worker, entries_trimmed) += job->done;
    kw_job_end(job, KW_JOB_DONE, "%s %" PRIu64 " of %" PRIu64 " entries",
               trim->dry ? "would remove" : "removed", job->done, trim->length);
}

static void next_batch(struct kw_job *job, struct kw_str reply);

static void take_dropped(struct kw_job *job, struct kw_str reply)
{
    job->done += (uint64_t)kw_value_of(reply).number;
    next_batch(job, reply);
}

static void drop(struct kw_job *job, KW_UNUSED struct kw_str reply)
{
    struct trim *trim = (struct trim *)job;
    kw_buf_add(write_step(trim, "drop", trim->saved_count), kw_buf_str(&trim->saved));
    kw_job_send(job, job->key, 0, take_dropped);
}

/* Nothing goes until the subcommand has asked for more, and so has these on disk. */
static void save(struct trim *trim, struct kw_value entries)
{
    bool from_tail = trim->type == KW_TYPE_LIST && trim->oldest == KW_END_TAIL;
    kw_records_add(&trim->hatch.page, from_tail ? KW_RECORD_FRONT : KW_RECORD_ADD, trim->type,
                   entries);
    struct kw_str arguments = entries.items;
    trim->saved_count = (size_t)entries.number;
    while (trim->type == KW_TYPE_STREAM && entries.items.len) {
        struct kw_str entry = kw_value_next(&entries.items).items;
        arguments = kw_value_next(&entry).raw;
        trim->saved_count = 1;
    }
    kw_buf_clear(&trim->saved);
    kw_buf_add(&trim->saved, arguments);
    kw_hatch_open(&trim->job, KW_HATCH_LENDING, drop);
}

static void take_batch(struct kw_job *job, struct kw_str reply)
{
    struct trim *trim = (struct trim *)job;
    struct kw_str items = kw_value_of(reply).items;
    struct kw_value result = kw_value_next(&items);
    trim->more = kw_value_next(&items).number;
    if (trim->saves && result.number)
        return save(trim, result);
    job->done += (uint64_t)result.number;
    next_batch(job, reply);
}

static void next_batch(struct kw_job *job, struct kw_str reply)
{
    struct trim *trim = (struct trim *)job;
    if (!trim->more)
        return finish(job, reply);
    kw_write_bulk_int(write_step(trim, trim->saves ? "peek" : "cut", 1),
                      kw_pacer_batch(&job->pacer, job->pace, trim->length));
    kw_job_batch(job, kw_job_key_parcel(job), take_batch);
}

static void count_after(struct trim *trim, struct kw_str id);

static void take_count(struct kw_job *job, struct kw_str reply)
{
    struct trim *trim = (struct trim *)job;
    struct kw_str items = kw_value_of(reply).items;
    int64_t count = kw_value_next(&items).number;
    job->done += (uint64_t)count;
    if (count)
        return count_after(trim, kw_value_next(&items).text);
    job->done = KW_MAX(job->done, trim->length - KW_MIN(trim->keep, trim->length));
    finish(job, reply);
}

static void count_after(struct trim *trim, struct kw_str id)
{
    struct kw_job *job = &trim->job;
    kw_buf_clear(&trim->saved);
    kw_buf_printf(&trim->saved, "%s%.*s", id.len ? "(" : "-", (int)id.len, id.ptr);
    struct kw_buf *out = write_step(trim, "count", 2);
    kw_write_bulk_int(out, kw_pacer_batch(&job->pacer, job->pace, trim->length));
    kw_write_bulk(out, kw_buf_str(&trim->saved));
    kw_job_batch(job, kw_job_key_parcel(job), take_count);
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
    job->total = (uint64_t)KW_MAX(due, 0);
    job->phase = trim->dry ? "counting" : "trimming";
    trim->more = due && !trim->dry;
    if (trim->dry && due < 0)
        return count_after(trim, KW_STR(""));
    if (trim->dry)
        job->done = job->total;
    if (trim->saves)
        kw_archive_write_head(&(struct kw_archive){.type = trim->type}, &trim->hatch.page,
                              job->key);
    kw_hatch_open(job, KW_HATCH_LENDING, next_batch);
}

static void start(struct kw_job *job, KW_UNUSED struct kw_str reply)
{
    struct trim *trim = (struct trim *)job;
    struct kw_buf *out = write_step(trim, "plan", 2);
    write_optional(out, trim->age_ms);
    kw_write_word(out, job->parent ? "" : "strict");
    kw_job_send(job, job->key, 0, take_plan);
}

static void release(struct kw_job *job)
{
    kw_hatch_close(job);
    kw_buf_free(&((struct trim *)job)->saved);
}

static const struct kw_job_kind trim_kind = {.name = "trim",
                                             .size = sizeof(struct trim),
                                             .hatch = offsetof(struct trim, hatch),
                                             .most_at_once = TRIMS_AT_ONCE,
                                             .patient = true,
                                             .start = start,
                                             .ended = release,
                                             .release = release};

static const char *mistake_in(struct kw_admin_request *request, const struct kw_keyword *keywords)
{
    enum kw_pace pace;
    if (!kw_keywords_read(request, 1, keywords, &pace))
        return "";
    struct kw_str below = *keywords[1].value, oldest = *keywords[3].value;
    if (!keywords[0].value->ptr && !below.len && !keywords[2].value->ptr)
        return "say what to remove, with KEEP, BELOW or AGE";
    if (below.len >= LONGEST_BOUND || (below.len && memchr(below.ptr, 0, below.len)))
        return "BELOW takes a score or a stream id";
    if (oldest.ptr && !kw_str_is(oldest, "head") && !kw_str_is(oldest, "tail"))
        return "OLDEST takes head or tail";
    return NULL;
}

struct kw_job *kw_trim_make(struct kw_worker *control, struct kw_admin_request *request,
                            uint32_t db, struct kw_str user)
{
    struct kw_str keep = {0}, below = {0}, age = {0}, oldest = {0}, dry = {0}, saves = {0};
    uint64_t length = KW_UNLIMITED, age_ms = KW_UNLIMITED;
    const struct kw_keyword keywords[] = {{"KEEP", &keep, true, &kw_counts, &length},
                                          {.name = "BELOW", &below, true},
                                          {"AGE", &age, true, &kw_durations, &age_ms},
                                          {.name = "OLDEST", &oldest, true},
                                          {.name = "DRYRUN", &dry},
                                          {.name = "SAVE", &saves},
                                          {0}};
    const char *mistake = mistake_in(request, keywords);
    if (mistake && *mistake)
        kw_write_error(&request->reply, "ERR %s", mistake);
    struct trim *trim =
        mistake ? NULL : kw_job_on_key(control, request, db, user, &trim_kind, keywords);
    if (!trim)
        return NULL;
    trim->keep = length;
    trim->age_ms = age_ms;
    set_bound(trim, below);
    trim->oldest =
        kw_policy_match(control->config->policy, request->argv[0], db, user)->trim_oldest;
    if (oldest.ptr)
        trim->oldest = kw_str_is(oldest, "head") ? KW_END_HEAD : KW_END_TAIL;
    trim->dry = dry.ptr;
    trim->saves = saves.ptr && !dry.ptr;
    return &trim->job;
}

struct round {
    struct kw_survey survey;
    struct kw_buf rule; /* its name */
    uint64_t removed;
};

/* Overrides are left out: they come from clients, and this runs with the proxy's rights. */
static void trim_page(struct kw_survey *survey)
{
    struct round *round = (struct round *)survey;
    struct kw_job *job = &survey->job;
    const struct kw_policy *policy = job->worker->config->policy;
    for (size_t i = 0; i < survey->count; i++) {
        const struct kw_rule *rule =
            &policy->rules[kw_policy_match(policy, survey->names[i], job->db, KW_STR(""))->index];
        if (strcmp(rule->name, kw_text_of(&round->rule)) != 0 || !kw_rule_trims(rule))
            continue;
        struct trim *trim = kw_job_new(job->worker, &trim_kind, job->db, survey->names[i]);
        if (!trim)
            continue;
        trim->job.pace = rule->pace;
        trim->keep = rule->trim_length;
        trim->age_ms = rule->trim_age;
        set_bound(trim, kw_str_of(rule->trim_score ? rule->trim_score : ""));
        trim->oldest = rule->trim_oldest;
        trim->tally = &round->removed;
        kw_job_spawn(&trim->job, job);
    }
    kw_job_await(job, kw_survey_go_on);
}

static void end_round(struct kw_job *job, KW_UNUSED struct kw_str reply)
{
    struct round *round = (struct round *)job;
    kw_job_result_int(job, "removed", round->removed);
    kw_job_end(job, job->failed_children ? KW_JOB_FAILED : KW_JOB_DONE,
               "removed %" PRIu64 " entries under rule %s%s%s", round->removed,
               kw_text_of(&round->rule), job->failed_children ? ", but not from " : "",
               kw_text_of(&job->message));
}

static void start_round(struct kw_job *job, KW_UNUSED struct kw_str reply)
{
    job->phase = "trimming";
    kw_survey_start((struct kw_survey *)job);
}

static void release_round(struct kw_job *job)
{
    kw_survey_free((struct kw_survey *)job);
    kw_buf_free(&((struct round *)job)->rule);
}

struct kw_job *kw_routine_trim_new(struct kw_worker *control, const struct kw_rule *rule)
{
    static const struct kw_job_kind kind = {.name = "trim-rule",
                                            .size = sizeof(struct round),
                                            .start = start_round,
                                            .ended = release_round,
                                            .release = release_round};
    struct round *round = kw_job_new(control, &kind, 0, KW_STR(""));
    if (!round)
        return NULL;
    round->survey.on_page = trim_page;
    round->survey.then = end_round;
    round->survey.job.pace = rule->pace;
    kw_buf_add(&round->rule, kw_str_of(rule->name));
    if (rule->patterns.count == 1)
        kw_buf_add(&round->survey.match, rule->patterns.items[0]);
    return &round->survey.job;
}

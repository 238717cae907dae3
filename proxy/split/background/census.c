#include "proxy/split/background/census.h"

#include "policy/layout/names.h"
#include "protocol/info.h"
#include "proxy/split/background/jobs.h"

/* A layout that a marker or a bucket has named. */
struct kw_sighting {
    bool in_use;
    uint32_t buckets; /* at least */
    struct kw_str prefix;
    UT_hash_handle hh;
    char bytes[];
};

static struct kw_sighting *sight(struct kw_census *census, struct kw_str prefix)
{
    struct kw_sighting *layout;
    HASH_FIND(hh, census->layouts, prefix.ptr, prefix.len, layout);
    if (!layout && (layout = calloc(1, sizeof *layout + prefix.len))) {
        layout->prefix = (struct kw_str){memcpy(layout->bytes, prefix.ptr, prefix.len), prefix.len};
        HASH_ADD_KEYPTR(hh, census->layouts, layout->bytes, prefix.len, layout);
        if (!layout->hh.tbl) {
            free(layout);
            layout = NULL;
        }
    }
    census->short_of_memory |= !layout;
    return layout;
}

static void forget_layouts(struct kw_census *census)
{
    struct kw_sighting *layout = census->layouts;
    HASH_CLEAR(hh, census->layouts);
    for (struct kw_sighting *next; layout; layout = next) {
        next = layout->hh.next;
        free(layout);
    }
}

static void note_in_use(struct kw_census *census, struct kw_layout layout)
{
    struct kw_sighting *sighting = layout.prefix.len ? sight(census, layout.prefix) : NULL;
    if (sighting)
        sighting->in_use = census->any_in_use = true;
}

static void visit_marker(struct kw_census *census, struct kw_str key,
                         const struct kw_marker *marker)
{
    bool stays = !census->first_pass || census->on_marker(census, key, marker);
    census->found.markers += census->first_pass;
    census->found.unknown += !marker;
    if (marker && stays) {
        note_in_use(census, marker->layout);
        note_in_use(census, marker->old);
    }
}

static void take_markers(struct kw_job *job, struct kw_str replies)
{
    struct kw_census *census = (struct kw_census *)job;
    for (struct kw_str rest = replies; rest.len;) {
        struct kw_value reply = kw_value_next(&rest);
        if (kw_reply_is_error(reply.raw) && !kw_reply_has_code(reply.raw, "WRONGTYPE"))
            return kw_job_end(job, KW_JOB_FAILED, "a stream could not be read: %.*s",
                              (int)reply.text.len, reply.text.ptr);
    }
    for (size_t at = 0; at < census->survey.count; at++) {
        struct kw_marker marker;
        enum kw_marker_status status = kw_marker_of_reply(kw_value_next(&replies).raw, &marker);
        if (status != KW_NO_MARKER)
            visit_marker(census, census->survey.names[at], status == KW_MARKER_OK ? &marker : NULL);
    }
    kw_job_await(job, kw_survey_go_on);
}

static void read_streams(struct kw_survey *survey)
{
    struct kw_buf *out = kw_job_request(&survey->job);
    for (size_t at = 0; at < survey->count; at++)
        kw_marker_ask(out, survey->names[at]);
    kw_survey_ask(survey, survey->count, 0, take_markers);
}

static void take_memory(struct kw_job *job, struct kw_str reply)
{
    struct kw_str info = kw_value_of(reply).text, policy = kw_info_value(info, "maxmemory_policy");
    ((struct kw_census *)job)->node_evicts = policy.ptr && !kw_str_is(policy, "noeviction") &&
                                             !kw_str_is(kw_info_value(info, "maxmemory"), "0");
    kw_survey_go_on(job, reply);
}

static void ask_about_memory(struct kw_job *job, KW_UNUSED struct kw_str reply)
{
    KW_WRITE_COMMAND(kw_job_request(job), KW_STR("INFO"), KW_STR("memory"));
    kw_survey_ask((struct kw_survey *)job, 1, KW_JOB_AS_PROXY, take_memory);
}

static void visit_hidden(struct kw_census *census, struct kw_str name)
{
    struct kw_str prefix;
    uint32_t index;
    bool is_bucket = kw_bucket_parse(name, &prefix, &index);
    if (is_bucket) {
        struct kw_sighting *layout = sight(census, prefix);
        if (!layout || layout->in_use)
            return;
        layout->buckets = KW_MAX(layout->buckets, index + 1);
        census->found.orphans++;
    }
    if (census->on_hidden) {
        census->found.others += !is_bucket;
        census->on_hidden(census, name, is_bucket);
    }
}

static void read_hidden(struct kw_survey *survey)
{
    for (size_t at = 0; at < survey->count; at++)
        visit_hidden((struct kw_census *)survey, survey->names[at]);
    kw_job_await(&survey->job, kw_survey_go_on);
}

static void walk(struct kw_census *census, bool hidden, kw_job_step *then)
{
    struct kw_survey *survey = &census->survey;
    survey->one_db = true;
    survey->hidden = hidden;
    survey->type = hidden ? NULL : "stream";
    survey->on_place = census->first_pass ? ask_about_memory : NULL;
    survey->on_page = hidden ? read_hidden : read_streams;
    survey->then = then;
    kw_survey_start(survey);
}

void kw_census_spawn(struct kw_census *census, struct kw_job *part)
{
    if (part)
        kw_job_spawn(part, &census->survey.job);
    census->short_of_memory |= !part;
}

static void end(struct kw_job *job, struct kw_str reply)
{
    const struct kw_census *census = (struct kw_census *)job;
    if (census->short_of_memory)
        kw_job_out_of_memory(job);
    else
        census->then(job, reply);
}

/* A marker that could not be read, or noted, might use any bucket. */
static void reclaim_orphans(struct kw_job *job, KW_UNUSED struct kw_str reply)
{
    struct kw_census *census = (struct kw_census *)job;
    job->phase = "deleting orphans";
    bool safe = !census->found.unknown && !census->short_of_memory;
    for (struct kw_sighting *each = census->layouts; each && safe; each = each->hh.next) {
        struct kw_layout layout = {each->buckets, each->prefix};
        if (!each->in_use)
            kw_census_spawn(census,
                            kw_reclaim_orphan_new(job->worker, job->db, layout, job->asked_for));
    }
    kw_job_await(job, end);
}

static void look_again(struct kw_job *job, struct kw_str reply)
{
    struct kw_census *census = (struct kw_census *)job;
    if (!census->only_counts && census->found.orphans + census->found.others)
        walk(census, false, reclaim_orphans);
    else
        end(job, reply);
}

static void look_for_hidden(struct kw_job *job, KW_UNUSED struct kw_str reply)
{
    struct kw_census *census = (struct kw_census *)job;
    job->phase = "looking for orphans";
    census->first_pass = false;
    walk(census, true, look_again);
}

void kw_census_start(struct kw_census *census, kw_job_step *then)
{
    forget_layouts(census);
    census->found = (struct kw_tally){0};
    census->any_in_use = false;
    census->first_pass = true;
    census->then = then;
    walk(census, false, look_for_hidden);
}

void kw_census_free(struct kw_census *census)
{
    forget_layouts(census);
    kw_survey_free(&census->survey);
}

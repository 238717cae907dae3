#include "proxy/split/background/census.h"

#include "policy/layout/names.h"
#include "protocol/info.h"
#include "proxy/split/background/inspection.h"
#include "proxy/split/background/jobs.h"

/* A layout that a marker or a bucket has named. */
struct kw_sighting {
    bool in_use, has_record;
    uint32_t buckets; /* at least */
    uint64_t seen;    /* of those */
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
    if (sighting) {
        sighting->in_use = census->any_in_use = true;
        sighting->buckets = layout.buckets;
    }
}

static void visit_marker(struct kw_census *census, struct kw_str key,
                         const struct kw_marker *marker)
{
    bool stays =
        !census->first_pass || !census->on_marker || census->on_marker(census, key, marker);
    census->found.markers += census->first_pass;
    census->found.unknown += !marker;
    if (marker && stays) {
        note_in_use(census, marker->layout);
        note_in_use(census, marker->old);
    }
}

/* What cannot be inspected may be a marker, so it keeps every orphan from being freed. */
static void take_astray(struct kw_job *job, struct kw_str replies)
{
    struct kw_census *census = (struct kw_census *)job;
    for (struct kw_str keys = kw_buf_str(&census->astray); keys.len;) {
        struct kw_str key = kw_value_next(&keys).text, reply = kw_value_next(&replies).raw;
        struct kw_inspection inspection = kw_inspection_of(reply);
        if (inspection.split || kw_value_of(reply).type != '*')
            visit_marker(census, key, inspection.split ? &inspection.marker : NULL);
    }
    kw_job_await(job, kw_survey_go_on);
}

static void ask_about_astray(struct kw_job *job, KW_UNUSED struct kw_str reply)
{
    struct kw_census *census = (struct kw_census *)job;
    struct kw_buf *out = kw_job_request(job);
    size_t count = 0;
    for (struct kw_str keys = kw_buf_str(&census->astray); keys.len && !census->astray.failed;
         count++)
        kw_inspection_write(out, job->db, kw_value_next(&keys).text);
    if (census->astray.failed)
        kw_job_out_of_memory(job);
    else
        kw_survey_ask(&census->survey, count, 0, take_astray);
}

static void take_markers(struct kw_job *job, struct kw_str replies)
{
    struct kw_census *census = (struct kw_census *)job;
    for (struct kw_str rest = replies; rest.len;) {
        struct kw_value reply = kw_value_next(&rest);
        if (kw_reply_has_code(reply.raw, "MOVED") || kw_reply_has_code(reply.raw, "ASK"))
            return kw_job_end(job, KW_JOB_FAILED, KW_SURVEY_UNSETTLED "; run it again");
        if (kw_reply_is_error(reply.raw) && !kw_reply_has_code(reply.raw, "WRONGTYPE"))
            return kw_job_end(job, KW_JOB_FAILED, "a stream could not be read: %.*s",
                              (int)reply.text.len, reply.text.ptr);
    }
    kw_buf_clear(&census->astray);
    for (size_t at = 0; at < census->survey.count; at++) {
        struct kw_str key = census->survey.names[at];
        struct kw_marker marker;
        enum kw_marker_status status = kw_marker_of_reply(kw_value_next(&replies).raw, &marker);
        if (status == KW_NO_MARKER || !kw_key_can_split(key, job->worker->backend.clustered))
            continue;
        if (status == KW_MARKER_OK && kw_marker_is_astray(&marker, key)) {
            kw_write_bulk(&census->astray, key);
        } else {
            visit_marker(census, key, status == KW_MARKER_OK ? &marker : NULL);
        }
    }
    kw_job_await(job, ask_about_astray);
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
    int64_t index;
    bool is_piece = kw_piece_parse(name, &prefix, &index);
    if (is_piece) {
        struct kw_sighting *layout = sight(census, prefix);
        if (!layout)
            return;
        layout->has_record |= index == KW_OWNER_RECORD;
        layout->seen += index != KW_OWNER_RECORD;
        if (layout->in_use)
            return;
        layout->buckets = (uint32_t)KW_MAX(layout->buckets, index + 1);
        census->has_suspects = true;
    }
    if (census->on_hidden) {
        census->found.others += !is_piece;
        census->on_hidden(census, name, is_piece);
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

static void count_orphan(struct kw_census *census, const struct kw_sighting *orphan)
{
    census->found.orphans += orphan->seen;
    census->found.others += !orphan->seen;
    if (census->on_orphan && orphan->seen)
        census->on_orphan(census, (struct kw_layout){orphan->buckets, orphan->prefix},
                          orphan->seen);
}

/* A marker that could not be read, or noted, might use any bucket. A layout in use that an earlier
 * release made gets its owner record from the same job. */
static void see_to_layouts(struct kw_job *job, KW_UNUSED struct kw_str reply)
{
    struct kw_census *census = (struct kw_census *)job;
    job->phase = "seeing to orphans";
    bool safe = !census->found.unknown && !census->short_of_memory;
    for (struct kw_sighting *each = census->layouts; each; each = each->hh.next) {
        if (!each->in_use)
            count_orphan(census, each);
        if (census->only_counts || (each->in_use ? each->has_record || !each->seen : !safe))
            continue;
        struct kw_job *part = kw_reclaim_new(job->worker, job->db, kw_hidden_owner(each->prefix),
                                             (struct kw_layout){each->buckets, each->prefix},
                                             each->in_use    ? KW_EVIDENCE_NONE
                                             : census->frees ? KW_EVIDENCE_FREED
                                                             : KW_EVIDENCE_SWEPT);
        if (part)
            kw_reclaim_count_in(part, &census->found.freed);
        kw_census_spawn(census, part);
    }
    kw_job_await(job, end);
}

static void look_again(struct kw_job *job, struct kw_str reply)
{
    struct kw_census *census = (struct kw_census *)job;
    if (census->has_suspects || (census->found.others && !census->only_counts))
        walk(census, false, see_to_layouts);
    else
        see_to_layouts(job, reply);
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
    census->any_in_use = census->has_suspects = false;
    census->first_pass = true;
    census->then = then;
    walk(census, false, look_for_hidden);
}

static void add_db(struct kw_buf *dbs, uint32_t db)
{
    for (size_t at = 0; at < kw_buf_len(dbs); at += sizeof db)
        if (!memcmp(dbs->data + at, &db, sizeof db))
            return;
    kw_buf_add(dbs, (struct kw_str){(const char *)&db, sizeof db});
}

/* On a Cluster, the node that was asked may have no key in a db that others have some in. */
static void take_keyspace(struct kw_job *job, struct kw_str reply)
{
    struct kw_census *census = (struct kw_census *)job;
    struct kw_str info = kw_value_of(reply).text;
    uint64_t keys;
    for (uint32_t db; kw_keyspace_take(&info, &db, &keys);)
        add_db(&census->dbs, db);
    if (census->dbs.failed)
        return kw_job_out_of_memory(job);
    if (!(census->node = kw_backend_next_primary(job->worker, census->node)))
        return census->then(job, reply);
    KW_WRITE_COMMAND(kw_job_request(job), KW_STR("INFO"), KW_STR("keyspace"));
    kw_job_send_to_node(job, census->node, 1, 0, take_keyspace);
}

/* This answer also means that a Cluster's nodes are known. */
void kw_census_find_dbs(struct kw_census *census, kw_job_step *then)
{
    struct kw_job *job = &census->survey.job;
    census->then = then;
    KW_WRITE_COMMAND(kw_job_request(job), KW_STR("INFO"), KW_STR("keyspace"));
    kw_job_send(job, KW_REGISTRY, 0, take_keyspace);
}

bool kw_census_next_db(struct kw_census *census)
{
    uint32_t *db = &census->survey.job.db;
    if (!kw_buf_len(&census->dbs))
        return false;
    memcpy(db, kw_buf_str(&census->dbs).ptr, sizeof *db);
    kw_buf_take(&census->dbs, sizeof *db);
    return true;
}

void kw_census_free(struct kw_census *census)
{
    forget_layouts(census);
    kw_buf_free(&census->astray);
    kw_buf_free(&census->dbs);
    kw_survey_free(&census->survey);
}

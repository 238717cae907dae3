#include "proxy/features/storage/split/jobs/orphan_scan.h"

#include "policy/layout/names.h"
#include "protocol/info.h"
#include "proxy/features/storage/split/jobs/inspection.h"
#include "proxy/features/storage/split/jobs/jobs.h"

/* A layout that a marker or a bucket has named. */
struct kw_seen_layout {
    bool in_use, has_record;
    uint32_t buckets; /* at least */
    uint64_t seen;    /* of those */
    struct kw_str prefix;
    UT_hash_handle hh;
    char bytes[];
};

static struct kw_seen_layout *note_layout(struct kw_orphan_scan *scan, struct kw_str prefix)
{
    struct kw_seen_layout *layout;
    HASH_FIND(hh, scan->layouts, prefix.ptr, prefix.len, layout);
    if (!layout && (layout = calloc(1, sizeof *layout + prefix.len))) {
        layout->prefix = (struct kw_str){memcpy(layout->bytes, prefix.ptr, prefix.len), prefix.len};
        HASH_ADD_KEYPTR(hh, scan->layouts, layout->bytes, prefix.len, layout);
        if (!layout->hh.tbl) {
            free(layout);
            layout = NULL;
        }
    }
    scan->short_of_memory |= !layout;
    return layout;
}

static void note_in_use(struct kw_orphan_scan *scan, struct kw_layout layout)
{
    struct kw_seen_layout *seen = layout.prefix.len ? note_layout(scan, layout.prefix) : NULL;
    if (seen) {
        seen->in_use = scan->any_in_use = true;
        seen->buckets = layout.buckets;
    }
}

static void visit_marker(struct kw_orphan_scan *scan, struct kw_str key,
                         const struct kw_marker *marker)
{
    bool stays = !scan->first_pass || !scan->on_marker || scan->on_marker(scan, key, marker);
    scan->found.markers += scan->first_pass;
    scan->found.unknown += !marker;
    if (marker && stays) {
        note_in_use(scan, marker->layout);
        note_in_use(scan, marker->old);
    }
}

/* What cannot be inspected may be a marker, so it keeps every orphan from being freed. */
static void take_inspections(struct kw_job *job, struct kw_str replies)
{
    struct kw_orphan_scan *scan = (struct kw_orphan_scan *)job;
    for (struct kw_str keys = kw_buf_str(&scan->renamed); keys.len;) {
        struct kw_str key = kw_value_next(&keys).text, reply = kw_value_next(&replies).raw;
        struct kw_inspection inspection = kw_inspection_of(reply);
        if (inspection.split || kw_value_of(reply).type != '*')
            visit_marker(scan, key, inspection.split ? &inspection.marker : NULL);
    }
    kw_job_await(job, kw_walk_go_on);
}

static void inspect_renamed(struct kw_job *job, KW_UNUSED struct kw_str reply)
{
    struct kw_orphan_scan *scan = (struct kw_orphan_scan *)job;
    if (scan->renamed.failed)
        return kw_job_out_of_memory(job);
    struct kw_buf *out = kw_job_request(job);
    size_t count = 0;
    for (struct kw_str keys = kw_buf_str(&scan->renamed); keys.len; count++)
        kw_inspection_write(out, job->db, kw_value_next(&keys).text);
    kw_walk_ask(&scan->walk, count, 0, take_inspections);
}

static void take_markers(struct kw_job *job, struct kw_str replies)
{
    struct kw_orphan_scan *scan = (struct kw_orphan_scan *)job;
    for (struct kw_str rest = replies; rest.len;) {
        struct kw_value reply = kw_value_next(&rest);
        if (kw_walk_key_has_moved(reply.raw))
            return kw_job_end(job, KW_JOB_FAILED, KW_WALK_INCOMPLETE "; run it again");
        if (kw_reply_is_error(reply.raw) && !kw_reply_has_code(reply.raw, "WRONGTYPE"))
            return kw_job_end(job, KW_JOB_FAILED, "a stream could not be read: %.*s",
                              (int)reply.text.len, reply.text.ptr);
    }
    kw_buf_clear(&scan->renamed);
    for (size_t at = 0; at < scan->walk.count; at++) {
        struct kw_str key = scan->walk.names[at];
        struct kw_marker marker;
        enum kw_marker_status status = kw_marker_of_reply(kw_value_next(&replies).raw, &marker);
        if (status == KW_NO_MARKER || !kw_key_can_split(key, job->worker->backend->clustered))
            continue;
        if (status == KW_MARKER_OK && kw_marker_names_other_key(&marker, key))
            kw_write_bulk(&scan->renamed, key);
        else
            visit_marker(scan, key, status == KW_MARKER_OK ? &marker : NULL);
    }
    kw_job_await(job, inspect_renamed);
}

static void read_streams(struct kw_walk *walk)
{
    struct kw_buf *out = kw_job_request(&walk->job);
    for (size_t at = 0; at < walk->count; at++)
        kw_marker_ask(out, walk->names[at]);
    kw_walk_ask(walk, walk->count, 0, take_markers);
}

static void take_memory(struct kw_job *job, struct kw_str reply)
{
    struct kw_str info = kw_value_of(reply).text, policy = kw_info_value(info, "maxmemory_policy");
    ((struct kw_orphan_scan *)job)->node_evicts = policy.ptr && !kw_str_is(policy, "noeviction") &&
                                                  !kw_str_is(kw_info_value(info, "maxmemory"), "0");
    kw_walk_go_on(job, reply);
}

static void visit_hidden(struct kw_orphan_scan *scan, struct kw_str name)
{
    struct kw_str prefix;
    int64_t index;
    bool is_piece = kw_piece_parse(name, &prefix, &index);
    if (is_piece) {
        struct kw_seen_layout *layout = note_layout(scan, prefix);
        if (!layout)
            return;
        layout->has_record |= index == KW_OWNER_RECORD;
        layout->seen += index != KW_OWNER_RECORD;
        if (layout->in_use)
            return;
        layout->buckets = (uint32_t)KW_MAX(layout->buckets, index + 1);
        scan->has_unused_pieces = true;
    }
    if (scan->on_hidden) {
        scan->found.others += !is_piece;
        scan->on_hidden(scan, name, is_piece);
    }
}

static void read_hidden(struct kw_walk *walk)
{
    for (size_t at = 0; at < walk->count; at++)
        visit_hidden((struct kw_orphan_scan *)walk, walk->names[at]);
    kw_job_await(&walk->job, kw_walk_go_on);
}

static void start_walk(struct kw_orphan_scan *scan, bool hidden, kw_job_step *then)
{
    struct kw_walk *walk = &scan->walk;
    walk->one_db = true;
    walk->hidden = hidden;
    walk->type = hidden ? NULL : "stream";
    walk->on_memory = scan->first_pass ? take_memory : NULL;
    walk->memory_flags = KW_JOB_AS_PROXY;
    walk->on_page = hidden ? read_hidden : read_streams;
    walk->then = then;
    kw_walk_start(&walk->job, KW_STR(""));
}

static void end(struct kw_job *job, struct kw_str reply)
{
    const struct kw_orphan_scan *scan = (struct kw_orphan_scan *)job;
    if (scan->short_of_memory)
        kw_job_out_of_memory(job);
    else
        scan->then(job, reply);
}

static void count_orphan(struct kw_orphan_scan *scan, const struct kw_seen_layout *orphan)
{
    scan->found.orphans += orphan->seen;
    scan->found.others += !orphan->seen;
    if (scan->on_orphan && orphan->seen)
        scan->on_orphan(scan, (struct kw_layout){orphan->buckets, orphan->prefix}, orphan->seen);
}

/* Frees nothing if a marker could not be read or noted, as it might use any bucket. A layout in use
 * that has no owner record, from an earlier release, gets one from its reclaim job. */
static void reclaim_layouts(struct kw_job *job, KW_UNUSED struct kw_str reply)
{
    struct kw_orphan_scan *scan = (struct kw_orphan_scan *)job;
    job->phase = "seeing to orphans";
    bool safe = !scan->found.unknown && !scan->short_of_memory;
    for (struct kw_seen_layout *each = scan->layouts; each; each = each->hh.next) {
        if (!each->in_use)
            count_orphan(scan, each);
        if (scan->only_counts || (each->in_use ? each->has_record || !each->seen : !safe))
            continue;
        enum kw_evidence evidence = each->in_use  ? KW_EVIDENCE_NONE
                                    : scan->frees ? KW_EVIDENCE_FREED
                                                  : KW_EVIDENCE_SWEPT;
        struct kw_layout layout = {each->buckets, each->prefix};
        kw_job_spawn(kw_reclaim_new(job->worker, job->db, kw_hidden_owner(each->prefix), layout,
                                    evidence, &scan->found.freed),
                     job);
    }
    kw_job_await(job, end);
}

static void look_again(struct kw_job *job, struct kw_str reply)
{
    struct kw_orphan_scan *scan = (struct kw_orphan_scan *)job;
    if (scan->has_unused_pieces || (scan->found.others && !scan->only_counts))
        start_walk(scan, false, reclaim_layouts);
    else
        reclaim_layouts(job, reply);
}

static void look_for_hidden(struct kw_job *job, KW_UNUSED struct kw_str reply)
{
    struct kw_orphan_scan *scan = (struct kw_orphan_scan *)job;
    job->phase = "looking for orphans";
    scan->first_pass = false;
    start_walk(scan, true, look_again);
}

void kw_orphan_scan_start(struct kw_orphan_scan *scan, kw_job_step *then)
{
    KW_HASH_FREE(scan->layouts, free);
    scan->found = (struct kw_orphan_counts){0};
    scan->any_in_use = scan->has_unused_pieces = false;
    scan->first_pass = true;
    scan->then = then;
    start_walk(scan, false, look_for_hidden);
}

static void add_db(struct kw_buf *dbs, uint32_t db)
{
    for (size_t at = 0; at < kw_buf_len(dbs); at += sizeof db)
        if (!memcmp(dbs->data + at, &db, sizeof db))
            return;
    kw_buf_add(dbs, (struct kw_str){(const char *)&db, sizeof db});
}

static void take_keyspace(struct kw_job *job, struct kw_str reply);

static void ask_node_for_dbs(struct kw_job *job, KW_UNUSED struct kw_str reply)
{
    KW_WRITE_COMMAND(kw_job_request(job), KW_STR("INFO"), KW_STR("keyspace"));
    kw_job_send_to_node(job, 1, 0, take_keyspace);
}

static void take_keyspace(struct kw_job *job, struct kw_str reply)
{
    struct kw_orphan_scan *scan = (struct kw_orphan_scan *)job;
    struct kw_str info = kw_value_of(reply).text;
    for (uint32_t db; kw_keyspace_take(&info, &db) >= 0;)
        add_db(&scan->dbs, db);
    if (scan->dbs.failed)
        kw_job_out_of_memory(job);
    else if (job->node)
        kw_job_next_primary(job, reply);
    else
        kw_job_for_primaries(job, ask_node_for_dbs, scan->then);
}

/* The first question is routed by slot, so its answer means that a Cluster's nodes are known. */
void kw_orphan_scan_find_dbs(struct kw_job *job, KW_UNUSED struct kw_str reply)
{
    KW_WRITE_COMMAND(kw_job_request(job), KW_STR("INFO"), KW_STR("keyspace"));
    kw_job_send(job, KW_REGISTRY, 0, take_keyspace);
}

bool kw_orphan_scan_next_db(struct kw_orphan_scan *scan)
{
    uint32_t *db = &scan->walk.job.db;
    if (!kw_buf_len(&scan->dbs))
        return false;
    memcpy(db, kw_buf_str(&scan->dbs).ptr, sizeof *db);
    kw_buf_take(&scan->dbs, sizeof *db);
    return true;
}

void kw_orphan_scan_free(struct kw_orphan_scan *scan)
{
    KW_HASH_FREE(scan->layouts, free);
    kw_buf_free(&scan->renamed);
    kw_buf_free(&scan->dbs);
    kw_walk_free(&scan->walk.job);
}

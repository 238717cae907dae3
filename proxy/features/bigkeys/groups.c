/* A stream's counters, consumer groups, consumers and pending entries. */
#include "proxy/features/bigkeys/snapshot.h"

#include <inttypes.h>

static void next_group(struct kw_job *job, struct kw_str reply);
static void read_pending(struct kw_job *job, struct kw_str reply);

static struct kw_str group_in_hand(const struct kw_snapshot *snapshot)
{
    return kw_value_of(kw_buf_str(&snapshot->held)).text;
}

static void write_text(struct kw_buf *out, struct kw_value map, const char *name)
{
    struct kw_value value = kw_value_field(map, name);
    kw_write_bulk(out, value.type == '_' ? KW_STR("-1") : value.text);
}

static void take_pending(struct kw_job *job, struct kw_str reply)
{
    struct kw_snapshot *snapshot = (struct kw_snapshot *)job;
    struct kw_buf *page = &job->pipe.page;
    struct kw_value entries = kw_value_of(reply);
    bool more = false;
    while (entries.items.len) {
        struct kw_str parts = kw_value_next(&entries.items).items;
        struct kw_str id = kw_value_next(&parts).text;
        kw_record_start(page, KW_RECORD_PENDING, 5);
        kw_write_bulk(page, group_in_hand(snapshot));
        kw_buf_add(page, kw_value_next(&parts).raw);
        kw_write_bulk(page, id);
        kw_write_bulk(page, kw_value_next(&parts).text);
        kw_write_bulk(page, kw_value_next(&parts).text);
        more = kw_snapshot_go_past(snapshot, id);
    }
    if (!more) {
        struct kw_str groups = kw_buf_str(&snapshot->held);
        kw_buf_take(&snapshot->held, kw_value_next(&groups).raw.len);
    }
    kw_pipe_open(job, KW_PIPE_OFFERING, more ? read_pending : next_group);
}

static void read_pending(struct kw_job *job, KW_UNUSED struct kw_str reply)
{
    struct kw_snapshot *snapshot = (struct kw_snapshot *)job;
    KW_WRITE_COMMAND(kw_job_request(job), KW_STR("XPENDING"), job->key, group_in_hand(snapshot),
                     kw_buf_str(&snapshot->cursor), KW_STR("+"), KW_NUMBER(kw_job_batch_size(job)));
    kw_job_send(job, job->key, KW_JOB_PACED, take_pending);
}

static void take_consumers(struct kw_job *job, struct kw_str reply)
{
    struct kw_snapshot *snapshot = (struct kw_snapshot *)job;
    for (struct kw_str consumers = kw_value_of(reply).items; consumers.len;) {
        kw_record_start(&job->pipe.page, KW_RECORD_CONSUMER, 2);
        kw_write_bulk(&job->pipe.page, group_in_hand(snapshot));
        write_text(&job->pipe.page, kw_value_next(&consumers), "name");
    }
    kw_buf_clear(&snapshot->cursor);
    kw_buf_add(&snapshot->cursor, KW_STR("-"));
    read_pending(job, reply);
}

static void next_group(struct kw_job *job, struct kw_str reply)
{
    struct kw_snapshot *snapshot = (struct kw_snapshot *)job;
    if (!kw_buf_len(&snapshot->held))
        return kw_snapshot_finish(job, reply);
    KW_WRITE_COMMAND(kw_job_request(job), KW_STR("XINFO"), KW_STR("CONSUMERS"), job->key,
                     group_in_hand(snapshot));
    kw_job_send(job, job->key, 0, take_consumers);
}

static void take_groups(struct kw_job *job, struct kw_str reply)
{
    struct kw_snapshot *snapshot = (struct kw_snapshot *)job;
    struct kw_buf *page = &job->pipe.page;
    for (struct kw_str groups = kw_value_of(reply).items; groups.len;) {
        struct kw_value group = kw_value_next(&groups);
        kw_record_start(page, KW_RECORD_GROUP, 3);
        write_text(page, group, "name");
        write_text(page, group, "last-delivered-id");
        write_text(page, group, "entries-read");
        write_text(&snapshot->held, group, "name");
    }
    page->failed |= snapshot->held.failed;
    kw_pipe_open(job, KW_PIPE_OFFERING, next_group);
}

/* Redis shows these ids only in a DUMP of the whole stream, which would stall it. */
bool kw_snapshot_can_hold(struct kw_job *job, struct kw_value stream)
{
    int64_t ids = kw_value_field(stream, "iids-tracked").number;
    if (ids <= 0 || ((struct kw_snapshot *)job)->drop_idmp)
        return true;
    kw_job_end(job, KW_JOB_FAILED,
               "the stream remembers %" PRId64 " ids of idempotent producers (XADD IDMP), which a "
               "snapshot cannot hold, so after a restore a retry would add a duplicate. Stop the "
               "producers and let IDMP-DURATION (%" PRId64 " s) pass, or give --drop-idmp",
               ids, kw_value_field(stream, "idmp-duration").number);
    return false;
}

static void take_counters(struct kw_job *job, struct kw_str reply)
{
    struct kw_buf *page = &job->pipe.page;
    struct kw_value stream = kw_value_of(reply);
    if (!kw_snapshot_can_hold(job, stream))
        return;
    kw_record_start(page, KW_RECORD_IDS, 3);
    write_text(page, stream, "last-generated-id");
    write_text(page, stream, "entries-added");
    write_text(page, stream, "max-deleted-entry-id");
    if (kw_value_field(stream, "idmp-duration").number > 0) {
        kw_record_start(page, KW_RECORD_IDMP, 2);
        write_text(page, stream, "idmp-duration");
        write_text(page, stream, "idmp-maxsize");
    }
    KW_WRITE_COMMAND(kw_job_request(job), KW_STR("XINFO"), KW_STR("GROUPS"), job->key);
    kw_job_send(job, job->key, 0, take_groups);
}

void kw_snapshot_read_groups(struct kw_job *job, KW_UNUSED struct kw_str reply)
{
    job->phase = "reading groups";
    KW_WRITE_COMMAND(kw_job_request(job), KW_STR("XINFO"), KW_STR("STREAM"), job->key);
    kw_job_send(job, job->key, 0, take_counters);
}

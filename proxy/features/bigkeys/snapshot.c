#include "proxy/features/bigkeys/snapshot.h"

#include "policy/bigkeys/scripts.h"
#include "policy/compress/envelope.h"
#include "proxy/shared/forms.h"

#include <inttypes.h>

enum {
    PAGE_BYTES = 256 * 1024
};

static void read_page(struct kw_job *job, struct kw_str reply);

static void describe(struct kw_job *job, kw_job_step *next)
{
    KW_WRITE_SCRIPT(kw_job_request(job), &kw_script_describe, job->key);
    kw_job_send(job, job->key, 0, next);
}

#define REPLACED "the key was deleted or replaced meanwhile"

/* Whether too little was read for the key to be the same one. Ordinary writes can make a read miss
 * a few elements, by removing some ahead of the cursor and adding as many behind it. */
static bool falls_short(const struct kw_snapshot *snapshot, uint64_t length_now)
{
    uint64_t least = KW_MIN(snapshot->length, length_now);
    if (snapshot->type == KW_TYPE_STRING)
        return snapshot->stored < least && (snapshot->pages > 1 || !snapshot->stored);
    return snapshot->job.done < (snapshot->ran_dry ? least : least - least / 10);
}

static void take_last_look(struct kw_job *job, struct kw_str reply)
{
    struct kw_snapshot *snapshot = (struct kw_snapshot *)job;
    struct kw_str items = kw_value_of(reply).items;
    if (kw_key_type_named(kw_value_next(&items).text) != snapshot->type)
        return kw_job_end(job, KW_JOB_FAILED, REPLACED);
    uint64_t length = (uint64_t)kw_value_next(&items).number;
    if (falls_short(snapshot, length))
        return kw_job_end(job, KW_JOB_FAILED, REPLACED ", so only a part of it was read");
    kw_job_result_int(job, "ttl_ms", kw_value_next(&items).number);
    kw_job_end(job, KW_JOB_DONE, "read %" PRIu64 " %s", job->done, kw_unit_of(snapshot->type));
}

static void check_sample(struct kw_job *job, const char *step, kw_job_step *next)
{
    struct kw_value sample = kw_value_of(kw_buf_str(&((struct kw_snapshot *)job)->sample));
    struct kw_buf *out = kw_job_request(job);
    kw_script_start(out, &kw_script_replaced, 1, 1 + (size_t)sample.number);
    kw_write_bulk(out, job->key);
    kw_write_word(out, step);
    kw_buf_add(out, sample.items);
    kw_job_send(job, job->key, 0, next);
}

static void take_verdict(struct kw_job *job, struct kw_str reply)
{
    if (kw_value_of(reply).number)
        kw_job_end(job, KW_JOB_FAILED, REPLACED);
    else
        describe(job, take_last_look);
}

/* A key that was read in one page cannot have been replaced halfway. */
void kw_snapshot_finish(struct kw_job *job, KW_UNUSED struct kw_str reply)
{
    const struct kw_snapshot *snapshot = (struct kw_snapshot *)job;
    if (snapshot->pages > 1 || snapshot->type == KW_TYPE_STREAM)
        check_sample(job, "seek", take_verdict);
    else
        describe(job, take_last_look);
}

static void offer(struct kw_snapshot *snapshot)
{
    kw_job_step *rest =
        snapshot->type == KW_TYPE_STREAM ? kw_snapshot_read_groups : kw_snapshot_finish;
    snapshot->job.pipe.page.failed |= snapshot->cursor.failed || snapshot->held.failed;
    kw_pipe_open(&snapshot->job, KW_PIPE_OFFERING, snapshot->last_page ? rest : read_page);
}

static uint64_t batch_of(const struct kw_snapshot *snapshot)
{
    return KW_MIN(kw_job_batch_size(&snapshot->job), snapshot->fitting);
}

static void add_piece(struct kw_snapshot *snapshot, struct kw_str piece)
{
    kw_record_start(&snapshot->job.pipe.page, KW_RECORD_ADD, 1);
    kw_write_bulk(&snapshot->job.pipe.page, piece);
    snapshot->job.done += piece.len;
}

static void offer_opened(struct kw_job *job, KW_UNUSED struct kw_str reply)
{
    struct kw_snapshot *snapshot = (struct kw_snapshot *)job;
    size_t len = KW_MIN(kw_buf_len(&snapshot->held), PAGE_BYTES);
    add_piece(snapshot, (struct kw_str){kw_buf_str(&snapshot->held).ptr, len});
    kw_buf_take(&snapshot->held, len);
    kw_pipe_open(job, KW_PIPE_OFFERING,
                 kw_buf_len(&snapshot->held) ? offer_opened : kw_snapshot_finish);
}

static void open_envelope(struct kw_snapshot *snapshot)
{
    struct kw_job *job = &snapshot->job;
    __attribute__((cleanup(kw_buf_free))) struct kw_buf stored = snapshot->held;
    snapshot->held = (struct kw_buf){0};
    __attribute__((cleanup(kw_codec_free))) struct kw_codec codec = {0};
    if (!kw_envelope_open(&codec, &snapshot->held, kw_buf_str(&stored)))
        return kw_job_end(job, KW_JOB_FAILED, "the compressed value changed or is damaged");
    job->total = kw_buf_len(&snapshot->held);
    offer_opened(job, KW_STR(""));
}

static void take_piece(struct kw_job *job, struct kw_str reply)
{
    struct kw_snapshot *snapshot = (struct kw_snapshot *)job;
    struct kw_str piece = kw_value_of(reply).text;
    bool compressed =
        snapshot->stored ? kw_buf_len(&snapshot->held) : kw_envelope_is_for(job->key, piece);
    snapshot->stored += piece.len;
    snapshot->last_page = piece.len < PAGE_BYTES;
    if (compressed)
        kw_buf_add(&snapshot->held, piece);
    else
        add_piece(snapshot, piece);
    if (compressed && snapshot->last_page)
        open_envelope(snapshot);
    else
        offer(snapshot);
}

/* Sizes the next page by this one. */
static void count_page(struct kw_snapshot *snapshot, uint64_t count)
{
    uint64_t bytes = kw_buf_len(&snapshot->job.pipe.page);
    snapshot->job.done += count;
    snapshot->ran_dry = !count;
    if (count && bytes)
        snapshot->fitting = KW_MIN(KW_MAX(count * PAGE_BYTES / bytes, 1), 2 * batch_of(snapshot));
}

static void take_range(struct kw_job *job, struct kw_str reply)
{
    struct kw_snapshot *snapshot = (struct kw_snapshot *)job;
    struct kw_value items = kw_value_of(reply), entry = {0};
    uint64_t count = kw_records_add(&job->pipe.page, KW_RECORD_ADD, snapshot->type, items);
    bool full = count >= snapshot->asked;
    count_page(snapshot, count);
    while (snapshot->type == KW_TYPE_STREAM && items.items.len)
        entry = kw_value_next(&items.items);
    struct kw_str id = kw_value_next(&entry.items).text;
    bool more = kw_snapshot_go_past(snapshot, id) && full;
    /* Stopping at the length it had keeps a busy producer from drawing the job out for ever. */
    snapshot->last_page = !more || job->done >= job->total;
    offer(snapshot);
}

static void take_cursor(struct kw_snapshot *snapshot, struct kw_str *items)
{
    struct kw_str cursor = kw_value_next(items).text;
    snapshot->last_page = kw_str_is(cursor, "0");
    kw_buf_clear(&snapshot->cursor);
    kw_buf_add(&snapshot->cursor, cursor);
}

static void take_members(struct kw_job *job, struct kw_str reply)
{
    struct kw_snapshot *snapshot = (struct kw_snapshot *)job;
    struct kw_str items = kw_value_of(reply).items;
    take_cursor(snapshot, &items);
    count_page(snapshot, kw_records_add(&job->pipe.page, KW_RECORD_ADD, snapshot->type,
                                        kw_value_next(&items)));
    offer(snapshot);
}

static void take_field_ttls(struct kw_job *job, struct kw_str reply)
{
    struct kw_snapshot *snapshot = (struct kw_snapshot *)job;
    if (kw_reply_is_unknown_command(reply) || kw_reply_has_code(reply, "WRONGTYPE"))
        snapshot->field_ttls = false; /* the server has none, or the key has been split */
    else if (kw_reply_is_error(reply))
        return kw_job_fail_with(job, reply);
    struct kw_str fields = kw_value_of(kw_buf_str(&job->request)).items;
    for (int skipped = 0; skipped < 4; skipped++)
        kw_value_next(&fields);
    for (struct kw_str ttls = kw_value_of(reply).items; ttls.len;) {
        struct kw_str field = kw_value_next(&fields).raw;
        int64_t ttl = kw_value_next(&ttls).number;
        if (ttl == -1)
            continue;
        kw_record_start(&job->pipe.page, KW_RECORD_FIELD_TTL, 2);
        kw_buf_add(&job->pipe.page, field);
        kw_write_bulk_int(&job->pipe.page, KW_MAX(ttl, 1));
    }
    offer(snapshot);
}

static void ask_for_field_ttls(struct kw_job *job, struct kw_value pairs)
{
    struct kw_buf *out = kw_job_request(job);
    kw_write_array(out, 4 + (size_t)pairs.number / 2);
    kw_write_word(out, "HPTTL");
    kw_write_bulk(out, job->key);
    kw_write_word(out, "FIELDS");
    kw_write_bulk_int(out, pairs.number / 2);
    for (; pairs.items.len; kw_value_next(&pairs.items))
        kw_buf_add(out, kw_value_next(&pairs.items).raw);
    kw_job_send(job, job->key, KW_JOB_SEES_ERRORS, take_field_ttls);
}

/* The reply of lua/page.lua, in which a plain key is one bucket. */
static void take_buckets(struct kw_job *job, struct kw_str reply)
{
    struct kw_snapshot *snapshot = (struct kw_snapshot *)job;
    struct kw_str items = kw_value_of(reply).items;
    take_cursor(snapshot, &items);
    kw_value_next(&items);
    bool split = kw_value_next(&items).text.len;
    struct kw_value elements = {0};
    uint64_t count = 0;
    for (struct kw_str buckets = kw_value_next(&items).items; buckets.len;) {
        for (struct kw_str parts = kw_value_next(&buckets).items; parts.len;)
            elements = kw_value_next(&parts);
        count += kw_records_add(&job->pipe.page, KW_RECORD_ADD, snapshot->type, elements);
    }
    count_page(snapshot, count);
    if (snapshot->field_ttls && !split && count)
        ask_for_field_ttls(job, elements);
    else
        offer(snapshot);
}

static void write_span(struct kw_job *job, const char *command, uint64_t first, uint64_t count)
{
    KW_WRITE_COMMAND(kw_job_request(job), kw_str_of(command), job->key, KW_NUMBER(first),
                     KW_NUMBER((int64_t)(first + count - 1)));
}

static kw_job_step *write_read(struct kw_snapshot *snapshot)
{
    struct kw_job *job = &snapshot->job;
    struct kw_str cursor = kw_buf_str(&snapshot->cursor);
    snapshot->asked = batch_of(snapshot);
    struct kw_str count = KW_NUMBER(snapshot->asked);
    switch (snapshot->type) {
    case KW_TYPE_STRING:
        write_span(job, "GETRANGE", snapshot->stored, PAGE_BYTES);
        return take_piece;
    case KW_TYPE_LIST:
        write_span(job, "LRANGE", job->done, snapshot->asked);
        return take_range;
    case KW_TYPE_STREAM:
        KW_WRITE_COMMAND(kw_job_request(job), KW_STR("XRANGE"), job->key, cursor, KW_STR("+"),
                         KW_STR("COUNT"), count);
        return take_range;
    case KW_TYPE_ZSET:
        KW_WRITE_COMMAND(kw_job_request(job), KW_STR("ZSCAN"), job->key, cursor, KW_STR("COUNT"),
                         count);
        return take_members;
    default:
        kw_job_script(job, &kw_script_page, 0, 2);
        kw_write_bulk(&job->request, cursor);
        kw_write_bulk(&job->request, count);
        return take_buckets;
    }
}

static void read_page(struct kw_job *job, KW_UNUSED struct kw_str reply)
{
    struct kw_snapshot *snapshot = (struct kw_snapshot *)job;
    kw_job_step *next = write_read(snapshot);
    snapshot->pages++;
    kw_job_send(job, job->key, KW_JOB_PACED, next);
}

static void offer_head(struct kw_snapshot *snapshot, bool has_idmp)
{
    kw_archive_write_head(&(struct kw_archive){.type = snapshot->type, .has_idmp = has_idmp},
                          &snapshot->job.pipe.page, snapshot->job.key);
    offer(snapshot);
}

static void take_stream_info(struct kw_job *job, struct kw_str reply)
{
    struct kw_value stream = kw_value_of(reply);
    if (kw_snapshot_can_hold(job, stream))
        offer_head((struct kw_snapshot *)job, kw_value_field(stream, "idmp-duration").number > 0);
}

static void take_sample(struct kw_job *job, struct kw_str reply)
{
    struct kw_snapshot *snapshot = (struct kw_snapshot *)job;
    kw_buf_add(&snapshot->sample, reply);
    job->pipe.page.failed |= snapshot->sample.failed;
    if (snapshot->type != KW_TYPE_STREAM)
        return offer_head(snapshot, false);
    KW_WRITE_COMMAND(kw_job_request(job), KW_STR("XINFO"), KW_STR("STREAM"), job->key);
    kw_job_send(job, job->key, 0, take_stream_info);
}

static void take_description(struct kw_job *job, struct kw_str reply)
{
    struct kw_snapshot *snapshot = (struct kw_snapshot *)job;
    struct kw_str items = kw_value_of(reply).items;
    struct kw_str type = kw_value_next(&items).text;
    snapshot->type = kw_key_type_named(type);
    if (kw_str_is(type, "none"))
        return kw_job_end(job, KW_JOB_FAILED, "no such key");
    if (!kw_archive_takes(snapshot->type))
        return kw_job_end(job, KW_JOB_FAILED,
                          "a key of type %.*s cannot be read in pieces; use DUMP", (int)type.len,
                          type.ptr);
    job->total = snapshot->length = (uint64_t)kw_value_next(&items).number;
    job->phase = "reading";
    kw_report_bytes(&job->results, "type", type);
    snapshot->fitting = 1;
    snapshot->field_ttls = snapshot->type == KW_TYPE_HASH;
    kw_buf_add(&snapshot->cursor, KW_STR("0"));
    check_sample(job, "take", take_sample);
}

static void start(struct kw_job *job, KW_UNUSED struct kw_str reply)
{
    job->abandonable = true;
    describe(job, take_description);
}

static void release(struct kw_job *job)
{
    kw_buf_free(&((struct kw_snapshot *)job)->cursor);
    kw_buf_free(&((struct kw_snapshot *)job)->held);
    kw_buf_free(&((struct kw_snapshot *)job)->sample);
}

static void end(struct kw_job *job)
{
    KW_FORMS_CALL(note_damage, job->worker, job->db, job->key, kw_buf_str(&job->message));
}

struct kw_job *kw_snapshot_make(const struct kw_job_order *order)
{
    static const struct kw_job_kind kind = {.name = "snapshot",
                                            .size = sizeof(struct kw_snapshot),
                                            .waits_out_outages = true,
                                            .start = start,
                                            .ended = end,
                                            .release = release};
    struct kw_snapshot *snapshot = kw_job_on_key(order, &kind);
    if (!snapshot)
        return NULL;
    const struct kw_keyword keywords[] = {{"DROPIDMP", .given = &snapshot->drop_idmp}, {0}};
    return kw_keywords_read(order->request, 1, keywords, &snapshot->job);
}

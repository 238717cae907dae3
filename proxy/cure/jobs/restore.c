/* KEYWEIR RESTORE: builds a key under a hidden name from pushed records, and swaps it in once the
 * last has shown that they are whole. */
#include "policy/cure/archive.h"
#include "policy/cure/envelope.h"
#include "policy/cure/scripts.h"
#include "proxy/cure/jobs/hatch.h"
#include "proxy/cure/jobs/pour.h"
#include "proxy/split/stage.h"

#include <inttypes.h>

enum {
    BATCH_BYTES = 1024 * 1024,
    LEAST_POURED = 16 * 1024 * 1024
};

struct restore {
    struct kw_job job;
    struct kw_hatch hatch;
    struct kw_archive archive;
    struct kw_buf aside;
    struct kw_pour pour;
    uint64_t ahead; /* records yet to come before the snapshot */
    bool replace, persist, begun, went_ahead;
};

static void finish(struct kw_job *job, KW_UNUSED struct kw_str reply)
{
    const struct kw_archive *archive = &((struct restore *)job)->archive;
    struct kw_lane *lane = kw_job_lane(job, 0);
    if (lane &&
        kw_policy_match(job->worker->config->policy, job->key, job->db, job->login->user)->buckets)
        kw_split_consider(lane, job->key);
    kw_job_result_text(job, "type", kw_str_of(kw_key_type_name(archive->type)));
    kw_job_end(job, KW_JOB_DONE, "restored a %s of %" PRIu64 " %s%s",
               kw_key_type_name(archive->type), job->done, kw_unit_of(archive->type),
               archive->steadiness == KW_CHANGED ? ", which changed while it was being saved" : "");
}

static void take_swap(struct kw_job *job, struct kw_str reply)
{
    kw_job_reclaim(job, kw_value_of(reply), finish);
}

static void swap(struct kw_job *job, KW_UNUSED struct kw_str reply)
{
    struct restore *restore = (struct restore *)job;
    struct kw_buf *out = kw_job_script(job, &kw_script_swap, 1, 2);
    kw_write_bulk(out, kw_buf_str(&restore->aside));
    kw_write_bulk_int(out, restore->persist ? -1 : restore->archive.ttl_ms);
    kw_write_word(out, restore->replace ? "replace" : "");
    kw_job_send(job, job->key, 0, take_swap);
}

static void send_batch(struct kw_job *job, struct kw_str reply);

static void take_batch(struct kw_job *job, struct kw_str replies)
{
    struct restore *restore = (struct restore *)job;
    struct kw_str error = kw_first_error(replies), results = KW_STR("");
    while (replies.len)
        results = kw_value_next(&replies).items;
    if (!error.len)
        error = kw_first_error(results);
    bool lost = restore->begun && kw_value_next(&results).number != 1;
    restore->begun = true;
    if (error.len)
        kw_job_fail_with(job, error);
    else if (lost)
        kw_job_end(job, KW_JOB_FAILED, "Redis dropped the part built so far; nothing was restored");
    else
        send_batch(job, replies);
}

static struct kw_str piece_in(struct kw_value record)
{
    kw_value_next(&record.items);
    return kw_value_next(&record.items).text;
}

/* Returns how many commands it wrote. */
static uint32_t write_beginning(struct restore *restore, struct kw_buf *out, struct kw_value record)
{
    struct kw_str aside = kw_buf_str(&restore->aside);
    if (restore->archive.type == KW_TYPE_STREAM) { /* which may have no entry */
        KW_WRITE_COMMAND(out, KW_STR("XGROUP"), KW_STR("CREATE"), aside, aside, KW_STR("0"),
                         KW_STR("MKSTREAM"));
        KW_WRITE_COMMAND(out, KW_STR("XGROUP"), KW_STR("DESTROY"), aside, aside);
        return 2;
    }
    if (restore->archive.type != KW_TYPE_STRING ||
        !kw_envelope_is_for(restore->job.key, piece_in(record)))
        return 0;
    KW_SCOPED_BUF(header);
    kw_envelope_start_plain(&header, restore->job.key);
    KW_WRITE_COMMAND(out, KW_STR("APPEND"), aside, kw_buf_str(&header));
    return 1;
}

/* These three count the commands that they write, and return what is wrong, or NULL. */
static const char *write_ahead(struct restore *restore, struct kw_buf *out, struct kw_value record,
                               uint32_t *commands)
{
    enum kw_record_kind kind;
    if (!kw_record_goes_ahead(record, &kind))
        return KW_MALFORMED_RECORD;
    restore->ahead--;
    restore->went_ahead = true;
    *commands += kw_record_apply_ahead(out, record, kw_buf_str(&restore->aside));
    return NULL;
}

static const char *write_record(struct restore *restore, struct kw_buf *out, struct kw_value record,
                                uint32_t *commands)
{
    bool content;
    const char *problem = kw_archive_read(&restore->archive, record.raw, &content);
    if (problem || !content)
        return problem;
    struct kw_str aside = kw_buf_str(&restore->aside);
    enum kw_record_kind kind;
    if (restore->went_ahead && kw_record_goes_ahead(record, &kind)) {
        *commands += kw_record_apply_again(out, record, aside);
        return NULL;
    }
    if (!*commands && !restore->begun && !restore->pour.added)
        *commands += write_beginning(restore, out, record);
    bool pours = restore->pour.added || (restore->archive.type == KW_TYPE_STRING &&
                                         restore->pour.size && !*commands && !restore->begun);
    int64_t count = kw_record_apply(pours ? NULL : out, record, restore->archive.type, aside);
    if (count < 0)
        return KW_MALFORMED_RECORD;
    if (pours && !kw_pour_add(&restore->pour, aside, piece_in(record)))
        return "it is longer than its SIZE";
    *commands += !pours;
    restore->job.done += (uint64_t)count;
    return NULL;
}

static const char *write_records(struct restore *restore, struct kw_buf *out, uint32_t *commands)
{
    struct kw_job *job = &restore->job;
    struct kw_buf *page = &restore->hatch.page;
    for (int64_t left = kw_job_batch_size(job);
         left > 0 && kw_buf_len(page) && kw_buf_len(out) < BATCH_BYTES;) {
        struct kw_str rest = kw_buf_str(page);
        struct kw_value record = kw_value_next(&rest);
        uint64_t done = job->done;
        const char *problem = restore->ahead ? write_ahead(restore, out, record, commands)
                                             : write_record(restore, out, record, commands);
        if (problem)
            return problem;
        left -= (int64_t)KW_MAX(job->done - done, 1);
        kw_buf_take(page, record.raw.len);
    }
    return NULL;
}

/* The first PEXPIRE tells whether the earlier batches are still there. */
static void send_batch(struct kw_job *job, struct kw_str reply)
{
    struct restore *restore = (struct restore *)job;
    struct kw_str aside = kw_buf_str(&restore->aside);
    struct kw_buf *out = kw_job_request(job);
    uint32_t commands = 0;
    KW_WRITE_COMMAND(out, KW_STR("MULTI"));
    KW_WRITE_COMMAND(out, KW_STR("PEXPIRE"), aside, KW_ASIDE_TTL);
    const char *problem =
        kw_buf_len(&restore->pour.bytes) ? NULL : write_records(restore, out, &commands);
    KW_WRITE_COMMAND(out, KW_STR("PEXPIRE"), aside, KW_ASIDE_TTL);
    KW_WRITE_COMMAND(out, KW_STR("EXEC"));
    struct kw_parcel parcel = kw_job_key_parcel(job);
    parcel.replies = commands + 4;
    parcel.flags = KW_PARCEL_WRITES;
    if (problem)
        kw_job_end(job, KW_JOB_FAILED, "the snapshot cannot be used: %s", problem);
    else if (commands)
        kw_job_batch(job, parcel, take_batch);
    else if (kw_buf_len(&restore->pour.bytes) || restore->pour.bytes.failed)
        kw_pour_flush(&restore->pour, job, send_batch);
    else if (kw_buf_len(&restore->hatch.page))
        kw_job_sleep(job, 0, send_batch);
    else if (restore->archive.ended && restore->pour.added)
        kw_pour_finish(&restore->pour, job, KW_ASIDE_TTL, swap);
    else if (restore->archive.ended)
        swap(job, reply);
    else
        kw_hatch_open(job, KW_HATCH_ASKING, send_batch);
}

static void take_info(struct kw_job *job, struct kw_str reply)
{
    if (kw_pour_suits(kw_value_of(reply).text, job->total))
        ((struct restore *)job)->pour.size = job->total;
    kw_hatch_open(job, KW_HATCH_ASKING, send_batch);
}

/* Were MULTI refused, the commands behind it would run one by one, so it is tried first. */
static void take_existence(struct kw_job *job, struct kw_str replies)
{
    struct restore *restore = (struct restore *)job;
    if (kw_first_error(replies).len)
        return kw_job_fail_with(job, kw_first_error(replies));
    kw_value_next(&replies);
    kw_value_next(&replies);
    if (kw_str_equal(replies, KW_STR("*1\r\n:1\r\n")) && !restore->replace)
        return kw_job_end(job, KW_JOB_FAILED, "the key exists; give --replace to overwrite it");
    kw_aside_name(&restore->aside, job, job->key);
    restore->hatch.page.failed |= restore->aside.failed;
    job->phase = "writing";
    if (job->total < LEAST_POURED)
        return kw_hatch_open(job, KW_HATCH_ASKING, send_batch);
    KW_WRITE_COMMAND(kw_job_request(job), KW_STR("INFO"));
    kw_job_open_link(job);
    kw_job_send_on_link(job, 1, KW_JOB_SEES_ERRORS, take_info);
}

static void start(struct kw_job *job, KW_UNUSED struct kw_str reply)
{
    struct kw_buf *out = kw_job_request(job);
    KW_WRITE_COMMAND(out, KW_STR("MULTI"));
    KW_WRITE_COMMAND(out, KW_STR("EXISTS"), job->key);
    KW_WRITE_COMMAND(out, KW_STR("EXEC"));
    struct kw_parcel parcel = kw_job_key_parcel(job);
    parcel.replies = 3;
    kw_job_send_parcel(job, parcel, 0, take_existence);
}

static void release(struct kw_job *job)
{
    kw_hatch_close(job);
    kw_buf_free(&((struct restore *)job)->pour.bytes);
    kw_buf_free(&((struct restore *)job)->aside);
}

static void clear_up(struct kw_job *job)
{
    struct restore *restore = (struct restore *)job;
    if (job->state != KW_JOB_DONE && kw_buf_len(&restore->aside)) {
        KW_SCOPED_BUF(command);
        KW_WRITE_COMMAND(&command, KW_STR("UNLINK"), kw_buf_str(&restore->aside));
        kw_split_send(kw_job_lane(job, 0), job->key, &command, &kw_ignore);
    }
    release(job);
}

struct kw_job *kw_restore_make(struct kw_worker *control, struct kw_admin_request *request,
                               uint32_t db, struct kw_str user)
{
    static const struct kw_job_kind kind = {.name = "restore",
                                            .size = sizeof(struct restore),
                                            .hatch = offsetof(struct restore, hatch),
                                            .start = start,
                                            .ended = clear_up,
                                            .release = release};
    struct kw_str replace = {0}, persist = {0}, size = {0}, ahead = {0};
    uint64_t total = 0, records_ahead = 0;
    const struct kw_keyword keywords[] = {{.name = "REPLACE", &replace},
                                          {.name = "PERSIST", &persist},
                                          {"SIZE", &size, true, &kw_counts, &total},
                                          {"AHEAD", &ahead, true, &kw_counts, &records_ahead},
                                          {0}};
    struct restore *restore = kw_job_on_key(control, request, db, user, &kind, keywords);
    if (!restore)
        return NULL;
    restore->replace = replace.ptr;
    restore->persist = persist.ptr;
    restore->ahead = records_ahead;
    restore->job.total = total;
    return &restore->job;
}

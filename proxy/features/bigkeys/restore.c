/* KEYWEIR RESTORE: builds a key under a hidden name from pushed records, and swaps it in once the
 * last has shown that they are whole. */
#include "conf/text.h"
#include "policy/bigkeys/archive.h"
#include "policy/bigkeys/scripts.h"
#include "policy/compress/envelope.h"
#include "policy/limits/growth.h"
#include "protocol/info.h"
#include "proxy/features/bigkeys/pipe.h"
#include "proxy/runtime/socket.h"
#include "proxy/shared/forms.h"

#include <inttypes.h>

enum {
    BATCH_BYTES = 1024 * 1024,
    ELEMENT_OVERHEAD = 200, /* generous: a skiplist's node and a command's argument */
    MOST_RESERVED = 64 * 1024 * 1024,
    LEAST_STREAMED = 16 * 1024 * 1024
};

/* A huge string is stored with one SET, whose value is passed on piece by piece over the job's own
 * link. Redis reads such an argument into the block that it then keeps, whereas APPEND makes it
 * copy all that it has so far, again and again. */
struct streamed_set {
    struct kw_buf bytes; /* yet to be written */
    uint64_t size, added;
};

struct restore {
    struct kw_job job;
    struct kw_archive archive;
    struct kw_buf temp_key;
    struct streamed_set streamed;
    uint64_t ahead;            /* records yet to come before the snapshot */
    uint64_t bytes;            /* the least that the whole key needs */
    struct kw_buf batch, idmp; /* commands yet to be sent */
    uint32_t commands;         /* in the batch */
    uint64_t written;          /* elements, before the batch */
    int64_t length;            /* of the temporary key after the last batch */
    kw_job_step *with_info;
    bool replace, persist, begun, went_ahead;
    bool fields_expire, info_as_caller, room_unchecked;
};

static void finish(struct kw_job *job, KW_UNUSED struct kw_str reply)
{
    const struct kw_archive *archive = &((struct restore *)job)->archive;
    struct kw_pool *pool = kw_job_pool(job, 0);
    if (pool &&
        kw_policy_match(job->worker->config->policy, job->key, job->db, job->login->user)->buckets)
        KW_FORMS_CALL(consider, pool, job->key);
    kw_report_text(&job->results, "type", kw_key_type_name(archive->type));
    kw_job_end(job, KW_JOB_DONE, "restored a %s of %" PRIu64 " %s%s%s",
               kw_key_type_name(archive->type), job->done, kw_unit_of(archive->type),
               archive->change == KW_CHANGED ? ", which changed while it was being saved" : "",
               ((struct restore *)job)->room_unchecked
                   ? "; its room was not checked, as INFO was refused"
                   : "");
}

static void take_swap(struct kw_job *job, struct kw_str reply)
{
    KW_FORMS_CALL(free_pieces, job, kw_value_of(reply));
    kw_job_await(job, finish);
}

static void swap(struct kw_job *job, KW_UNUSED struct kw_str reply)
{
    struct restore *restore = (struct restore *)job;
    struct kw_buf *out = kw_job_script(job, &kw_script_swap, 1, 3);
    job->abandonable = false;
    kw_write_bulk(out, kw_buf_str(&restore->temp_key));
    kw_write_bulk_int(out, restore->persist ? -1 : restore->archive.ttl_ms);
    kw_write_word(out, restore->replace ? "replace" : "");
    kw_write_bulk_int(out, restore->begun && !restore->fields_expire ? restore->length : -1);
    kw_job_send(job, job->key, 0, take_swap);
}

/* A server with no idempotent producers has no use for their settings. */
static void take_idmp(struct kw_job *job, struct kw_str reply)
{
    if (kw_reply_is_error(reply) && !kw_reply_is_unknown_command(reply))
        kw_job_fail_with(job, reply);
    else
        swap(job, reply);
}

static void complete(struct restore *restore)
{
    struct kw_job *job = &restore->job;
    if (restore->idmp.failed)
        return kw_job_out_of_memory(job);
    if (!kw_buf_len(&restore->idmp))
        return swap(job, KW_STR(""));
    kw_buf_add(kw_job_request(job), kw_buf_str(&restore->idmp));
    kw_job_send(job, job->key, KW_JOB_SEES_ERRORS, take_idmp);
}

static void ask_for_memory(struct restore *restore, kw_job_step *next);

static void take_memory(struct kw_job *job, struct kw_str reply)
{
    struct restore *restore = (struct restore *)job;
    if (kw_reply_is_outage(reply))
        return kw_job_fail_with(job, reply);
    if (kw_reply_is_error(reply)) {
        restore->room_unchecked = restore->info_as_caller;
        restore->info_as_caller = true;
        return ask_for_memory(restore, restore->with_info);
    }
    restore->with_info(job, kw_value_of(reply).text);
}

/* `next` gets the text of INFO memory, which is empty if neither login may ask. */
static void ask_for_memory(struct restore *restore, kw_job_step *next)
{
    struct kw_job *job = &restore->job;
    if (restore->room_unchecked)
        return next(job, KW_STR(""));
    restore->with_info = next;
    KW_WRITE_COMMAND(kw_job_request(job), KW_STR("INFO"), KW_STR("memory"));
    kw_job_send(job, job->key, KW_JOB_SEES_ERRORS | (restore->info_as_caller ? 0 : KW_JOB_AS_PROXY),
                take_memory);
}

/* Fails the job unless these bytes fit, with some left for what applications write meanwhile. */
static bool has_room(struct kw_job *job, struct kw_str info, uint64_t bytes)
{
    int64_t cap = kw_info_number(info, "maxmemory");
    int64_t used =
        kw_info_number(info, "used_memory") - kw_info_number(info, "mem_not_counted_for_evict");
    int64_t room = cap - used - KW_MIN(cap / 20, MOST_RESERVED);
    if (!cap || (room > 0 && bytes <= (uint64_t)room))
        return true;
    KW_SCOPED_BUF(detail);
    if (job->done)
        kw_buf_printf(&detail, "it stopped at %" PRIu64 " of %" PRIu64 " %s",
                      ((struct restore *)job)->written, KW_MAX(job->total, job->done),
                      kw_unit_of(((struct restore *)job)->archive.type));
    else
        kw_buf_printf(&detail, "it needs at least %" PRIu64 " bytes", bytes);
    kw_job_end(job, KW_JOB_FAILED,
               "the key does not fit in the memory that Redis has left (%s); nothing was restored. "
               "Free some memory or raise maxmemory",
               kw_text_of(&detail));
    return false;
}

static void send_batch(struct kw_job *job, struct kw_str reply);

static void take_batch(struct kw_job *job, struct kw_str replies)
{
    struct restore *restore = (struct restore *)job;
    struct kw_str results = KW_STR("");
    while (replies.len)
        results = kw_value_next(&replies).items;
    struct kw_str error = kw_first_error(results);
    bool exists = kw_value_next(&results).number == 1;
    bool whole = kw_value_next(&results).number == restore->length || restore->fields_expire;
    bool lost = restore->begun && !(exists && whole);
    while (results.len)
        restore->length = kw_value_next(&results).number;
    restore->written = job->done;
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

/* Returns false, adding nothing, if the value would pass its size. */
static bool add_to_set(struct streamed_set *set, struct kw_str key, struct kw_str piece)
{
    if (piece.len > set->size - set->added)
        return false;
    if (!set->added && piece.len) {
        kw_write_array(&set->bytes, 5);
        kw_write_word(&set->bytes, "SET");
        kw_write_bulk(&set->bytes, key);
        kw_write_header(&set->bytes, '$', (int64_t)set->size);
    }
    kw_buf_add(&set->bytes, piece);
    set->added += piece.len;
    return true;
}

/* Returns how many commands it wrote. */
static uint32_t write_beginning(struct restore *restore, struct kw_buf *out, struct kw_value record)
{
    struct kw_str temp_key = kw_buf_str(&restore->temp_key);
    if (restore->archive.type == KW_TYPE_STREAM) { /* which may have no entry */
        KW_WRITE_COMMAND(out, KW_STR("XGROUP"), KW_STR("CREATE"), temp_key, temp_key, KW_STR("0"),
                         KW_STR("MKSTREAM"));
        KW_WRITE_COMMAND(out, KW_STR("XGROUP"), KW_STR("DESTROY"), temp_key, temp_key);
        return 2;
    }
    if (restore->archive.type != KW_TYPE_STRING ||
        !kw_envelope_is_for(restore->job.key, piece_in(record)))
        return 0;
    KW_SCOPED_BUF(header);
    kw_envelope_start_plain(&header, restore->job.key);
    KW_WRITE_COMMAND(out, KW_STR("APPEND"), temp_key, kw_buf_str(&header));
    return 1;
}

/* These three add commands to the batch, and return what is wrong, or NULL. */
static const char *write_ahead(struct restore *restore, struct kw_value record)
{
    enum kw_record_kind kind;
    if (!kw_record_goes_ahead(record, &kind))
        return KW_MALFORMED_RECORD;
    restore->ahead--;
    restore->went_ahead = true;
    restore->commands +=
        kw_record_apply_ahead(&restore->batch, record, kw_buf_str(&restore->temp_key));
    return NULL;
}

static const char *write_record(struct restore *restore, struct kw_value record)
{
    bool content;
    const char *problem = kw_archive_read(&restore->archive, record.raw, &content);
    if (problem || !content)
        return problem;
    struct kw_buf *out = &restore->batch;
    struct kw_str temp_key = kw_buf_str(&restore->temp_key);
    enum kw_record_kind kind;
    restore->fields_expire |= kw_record_is(record, KW_RECORD_FIELD_TTL);
    if (kw_record_is(record, KW_RECORD_IDMP)) {
        kw_buf_clear(&restore->idmp);
        return kw_record_apply(&restore->idmp, record, restore->archive.type, temp_key) < 0
                   ? KW_MALFORMED_RECORD
                   : NULL;
    }
    if (restore->went_ahead && kw_record_goes_ahead(record, &kind)) {
        restore->commands += kw_record_apply_again(out, record, temp_key);
        return NULL;
    }
    if (!restore->commands && !restore->begun && !restore->streamed.added)
        restore->commands += write_beginning(restore, out, record);
    bool streams = restore->streamed.added ||
                   (restore->archive.type == KW_TYPE_STRING && restore->streamed.size &&
                    !restore->commands && !restore->begun);
    int64_t count = kw_record_apply(streams ? NULL : out, record, restore->archive.type, temp_key);
    if (count < 0)
        return KW_MALFORMED_RECORD;
    if (streams && !add_to_set(&restore->streamed, temp_key, piece_in(record)))
        return "it is longer than its SIZE";
    restore->commands += !streams;
    restore->job.done += (uint64_t)count;
    return NULL;
}

static const char *write_records(struct restore *restore)
{
    struct kw_job *job = &restore->job;
    struct kw_buf *page = &job->pipe.page;
    for (int64_t left = kw_job_batch_size(job);
         left > 0 && kw_buf_len(page) && kw_buf_len(&restore->batch) < BATCH_BYTES;) {
        struct kw_str rest = kw_buf_str(page);
        struct kw_value record = kw_value_next(&rest);
        uint64_t done = job->done;
        const char *problem =
            restore->ahead ? write_ahead(restore, record) : write_record(restore, record);
        if (problem)
            return problem;
        left -= (int64_t)KW_MAX(job->done - done, 1);
        kw_buf_take(page, record.raw.len);
    }
    return NULL;
}

/* The batch is in Redis's input, in its transaction and in the key at once. And the key may grow by
 * a leap: a string to the allocator's next size, a table to twice its slots. */
static uint64_t batch_needs(const struct restore *restore)
{
    enum kw_key_type type = restore->archive.type;
    uint64_t done = restore->job.done, bytes = 3 * kw_buf_len(&restore->batch);
    if (type == KW_TYPE_STRING)
        return bytes + done / 4 + KW_MIN(done, BATCH_BYTES);
    bytes += ELEMENT_OVERHEAD * (done - restore->written + restore->commands);
    return bytes + (type == KW_TYPE_LIST || type == KW_TYPE_STREAM ? 0 : 2 * sizeof(void *) * done);
}

/* The first two commands tell whether the earlier batches are all still there: Redis may have
 * evicted them, and a replica that has taken over may lack the last. */
static void send_if_room(struct kw_job *job, struct kw_str info)
{
    struct restore *restore = (struct restore *)job;
    if (!has_room(job, info, batch_needs(restore)))
        return;
    struct kw_str temp_key = kw_buf_str(&restore->temp_key);
    /* The type is not known yet while a stream's groups go ahead of the snapshot. */
    enum kw_key_type type = restore->archive.type ? restore->archive.type : KW_TYPE_STREAM;
    struct kw_str measure = kw_str_of(kw_length_command(type)->name);
    struct kw_buf *out = kw_job_request(job);
    KW_WRITE_COMMAND(out, KW_STR("MULTI"));
    KW_WRITE_COMMAND(out, KW_STR("PEXPIRE"), temp_key, KW_TEMP_KEY_TTL);
    KW_WRITE_COMMAND(out, measure, temp_key);
    kw_buf_add(out, kw_buf_str(&restore->batch));
    KW_WRITE_COMMAND(out, KW_STR("PEXPIRE"), temp_key, KW_TEMP_KEY_TTL);
    KW_WRITE_COMMAND(out, measure, temp_key);
    KW_WRITE_COMMAND(out, KW_STR("EXEC"));
    struct kw_backend_request outbound = {.replies = restore->commands + 6,
                                          .slot = kw_backend_slot(job->worker, job->key),
                                          .flags = KW_SEND_WRITES};
    kw_job_send_outbound(job, outbound, KW_JOB_PACED, take_batch);
}

/* Writes straight to the socket: the link is idle, and would keep the bytes until their reply. */
static void flush_set(struct kw_job *job, struct streamed_set *set)
{
    if (set->bytes.failed)
        return kw_job_out_of_memory(job);
    ssize_t put = job->link ? kw_socket_write(job->link->socket, kw_buf_str(&set->bytes)) : -1;
    if (put < 0)
        return kw_job_end(job, KW_JOB_FAILED,
                          "the connection to Redis was lost; nothing was restored");
    kw_buf_take(&set->bytes, (size_t)put);
    uint64_t gap_ms = kw_pacer_gap_us(&job->pacer, job->pace) / 1000;
    kw_job_sleep(job, kw_buf_len(&set->bytes) ? 1 : gap_ms, send_batch);
}

/* Until now, Redis has stored nothing. */
static void finish_set(struct kw_job *job, const struct streamed_set *set)
{
    if (set->added < set->size)
        return kw_job_end(job, KW_JOB_FAILED, "the value is shorter than its SIZE");
    job->abandonable = false; /* else the SET could reach Redis after the cleanup */
    struct kw_buf *out = kw_job_request(job);
    kw_buf_add(out, KW_STR("\r\n"));
    kw_write_word(out, "PX");
    kw_write_bulk(out, KW_TEMP_KEY_TTL);
    kw_job_send_on_link(job, 1, 0, swap);
}

static void send_batch(struct kw_job *job, KW_UNUSED struct kw_str reply)
{
    struct restore *restore = (struct restore *)job;
    kw_buf_clear(&restore->batch);
    restore->commands = 0;
    const char *problem = kw_buf_len(&restore->streamed.bytes) ? NULL : write_records(restore);
    if (problem)
        kw_job_end(job, KW_JOB_FAILED, "the snapshot cannot be used: %s", problem);
    else if (restore->batch.failed)
        kw_job_out_of_memory(job);
    else if (restore->commands)
        ask_for_memory(restore, send_if_room);
    else if (kw_buf_len(&restore->streamed.bytes) || restore->streamed.bytes.failed)
        flush_set(job, &restore->streamed);
    else if (kw_buf_len(&job->pipe.page))
        kw_job_sleep(job, 0, send_batch);
    else if (restore->archive.ended && restore->streamed.added)
        finish_set(job, &restore->streamed);
    else if (restore->archive.ended)
        complete(restore);
    else
        kw_pipe_open(job, KW_PIPE_ASKING, send_batch);
}

/* Redis copies a command whole to propagate it, which stalls the append-only file ten times as long
 * as APPEND does, and overflows a replica's buffer. And for a moment it counts the value twice,
 * which must not cause eviction. */
static void take_info(struct kw_job *job, struct kw_str reply)
{
    struct kw_str info = kw_value_of(reply).text;
    int64_t cap = kw_info_number(info, "maxmemory"), used = kw_info_number(info, "used_memory");
    if (used && !kw_info_number(info, "aof_enabled") &&
        !kw_info_number(info, "repl_backlog_active") &&
        (!cap || used + 3 * (int64_t)job->total <= cap))
        ((struct restore *)job)->streamed.size = job->total;
    kw_pipe_open(job, KW_PIPE_ASKING, send_batch);
}

static void begin_if_room(struct kw_job *job, struct kw_str info)
{
    struct restore *restore = (struct restore *)job;
    if (!has_room(job, info, KW_MAX(restore->bytes, job->total)))
        return;
    kw_temp_key_name(&restore->temp_key, job, job->key);
    job->pipe.page.failed |= restore->temp_key.failed;
    job->phase = "writing";
    if (job->total < LEAST_STREAMED)
        return kw_pipe_open(job, KW_PIPE_ASKING, send_batch);
    KW_WRITE_COMMAND(kw_job_request(job), KW_STR("INFO"));
    kw_job_open_link(job);
    kw_job_send_on_link(job, 1, KW_JOB_SEES_ERRORS, take_info);
}

/* Were MULTI refused, the commands behind it would run one by one, so it is tried first. */
static void take_existence(struct kw_job *job, struct kw_str replies)
{
    struct restore *restore = (struct restore *)job;
    kw_value_next(&replies);
    kw_value_next(&replies);
    if (kw_str_equal(replies, KW_STR("*1\r\n:1\r\n")) && !restore->replace)
        return kw_job_end(job, KW_JOB_FAILED, "the key exists; give --replace to overwrite it");
    ask_for_memory(restore, begin_if_room);
}

static void start(struct kw_job *job, KW_UNUSED struct kw_str reply)
{
    job->abandonable = true;
    struct kw_buf *out = kw_job_request(job);
    KW_WRITE_COMMAND(out, KW_STR("MULTI"));
    KW_WRITE_COMMAND(out, KW_STR("EXISTS"), job->key);
    KW_WRITE_COMMAND(out, KW_STR("EXEC"));
    struct kw_backend_request outbound = {.replies = 3,
                                          .slot = kw_backend_slot(job->worker, job->key)};
    kw_job_send_outbound(job, outbound, 0, take_existence);
}

static void release(struct kw_job *job)
{
    kw_buf_free(&((struct restore *)job)->streamed.bytes);
    kw_buf_free(&((struct restore *)job)->temp_key);
    kw_buf_free(&((struct restore *)job)->batch);
    kw_buf_free(&((struct restore *)job)->idmp);
}

static void clear_up(struct kw_job *job)
{
    struct restore *restore = (struct restore *)job;
    if (job->state != KW_JOB_DONE && kw_buf_len(&restore->temp_key))
        kw_temp_key_delete(job, kw_buf_str(&restore->temp_key));
}

struct kw_job *kw_restore_make(const struct kw_job_order *order)
{
    static const struct kw_job_kind kind = {.name = "restore",
                                            .size = sizeof(struct restore),
                                            .start = start,
                                            .ended = clear_up,
                                            .release = release};
    struct restore *restore = kw_job_on_key(order, &kind);
    if (!restore)
        return NULL;
    const struct kw_keyword keywords[] = {{"REPLACE", .given = &restore->replace},
                                          {"PERSIST", .given = &restore->persist},
                                          {"SIZE", .measure = &kw_counts, &restore->job.total},
                                          {"BYTES", .measure = &kw_counts, &restore->bytes},
                                          {"AHEAD", .measure = &kw_counts, &restore->ahead},
                                          {0}};
    return kw_keywords_read(order->request, 1, keywords, &restore->job);
}

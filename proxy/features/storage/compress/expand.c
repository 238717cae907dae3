/* Looks at every string of the db, whatever the registry lists. The first walk only checks that the
 * values will fit. Then the registry's patterns are closed to new envelopes, and later walks expand
 * the values. The patterns are dropped after a complete walk that finds no envelope, unless a proxy
 * has opened them again. */
#include "conf/text.h"
#include "policy/bigkeys/scripts.h"
#include "policy/compress/envelope.h"
#include "policy/layout/names.h"
#include "policy/layout/registry.h"
#include "protocol/info.h"
#include "proxy/features/storage/compress/back_out.h"
#include "proxy/features/storage/compress/state.h"
#include "proxy/jobs/walk.h"
#include "proxy/jobs/write.h"

#include <inttypes.h>
#include <openssl/sha.h>

enum {
    MOST_WALKS = 5,
    RESERVED_PART = 20,        /* of maxmemory, which is left to the clients */
    BATCH_BYTES = 1024 * 1024, /* of values */
    LEAST_FOR_TEMP_KEY = 4 * BATCH_BYTES
};

#define KEEPS_COMPRESSING "a proxy keeps compressing values; take compress out of its rules first"

struct expansion {
    struct kw_walk walk;
    struct kw_buf skipped; /* as bulk strings: keys that still look compressed when done with */
    struct kw_buf damaged; /* the name of one of those, escaped, whose value cannot be read */
    uint32_t *lengths;     /* of the values under the page's names */
    size_t batch;          /* the names in hand, which follow the walk's count */
    uint64_t room, needed; /* bytes, on the node in hand */
    bool dry;
    uint64_t *count, found;
    unsigned walks; /* since the one that measures */
};

static void expand_next(struct kw_job *job, struct kw_str reply);

void kw_expand_send_step(struct kw_job *job, const char *step, kw_job_step *next)
{
    KW_WRITE_SCRIPT(kw_job_request(job), &kw_script_close, KW_REGISTRY,
                    KW_NUMBER((int64_t)(uv_hrtime() ^ job->id << 32) & INT64_MAX),
                    KW_NUMBER(job->id), kw_str_of(step));
    kw_job_send(job, KW_REGISTRY, 0, next);
}

/* A key that has moved, or is no string any more, is left to the next walk. */
static bool fails_on(struct kw_job *job, struct kw_str replies)
{
    for (struct kw_value reply; (reply = kw_value_next(&replies)).type;) {
        if (kw_reply_is_error(reply.raw) && !kw_walk_key_has_moved(reply.raw) &&
            !kw_reply_has_code(reply.raw, "WRONGTYPE")) {
            kw_job_fail_with(job, reply.raw);
            return true;
        }
    }
    return false;
}

static uint64_t room_in(struct kw_str reply)
{
    struct kw_str info = kw_value_of(reply).text;
    int64_t most = kw_info_number(info, "maxmemory");
    int64_t used =
        kw_info_number(info, "used_memory") - kw_info_number(info, "mem_not_counted_for_evict");
    return most > 0 ? (uint64_t)KW_MAX(most - most / RESERVED_PART - used, 0) : UINT64_MAX;
}

static bool lacks_room(struct expansion *expansion, uint64_t bytes)
{
    bool lacks = bytes > expansion->room;
    if (lacks)
        kw_job_end(&expansion->walk.job, KW_JOB_FAILED,
                   "the compressed values on %s need at least %" PRIu64 " bytes, and maxmemory "
                   "leaves room for %" PRIu64 "; raise it, or delete some",
                   expansion->walk.job.node->name, bytes, expansion->room);
    return lacks;
}

/* A batch of one key is routed by slot, so that it follows a redirect. */
static void send_batch(struct expansion *expansion, uint32_t commands, uint32_t flags,
                       kw_job_step *next)
{
    struct kw_walk *walk = &expansion->walk;
    if (expansion->batch > 1 || !commands)
        return kw_walk_ask(walk, commands, flags, next);
    struct kw_backend_request outbound = {
        .replies = commands, .slot = kw_backend_slot(walk->job.worker, walk->names[walk->count])};
    kw_job_send_outbound(&walk->job, outbound, flags | KW_JOB_SEES_ERRORS, next);
}

static void take_expanded(struct kw_job *job, struct kw_str replies)
{
    if (fails_on(job, replies))
        return;
    while (replies.len)
        *((struct expansion *)job)->count += (uint64_t)kw_value_next(&replies).number;
    expand_next(job, replies);
}

static void write_digest(struct kw_buf *out, struct kw_str bytes)
{
    unsigned char digest[SHA_DIGEST_LENGTH];
    KW_SCOPED_BUF(text);
    SHA1((const unsigned char *)bytes.ptr, bytes.len, digest);
    for (size_t i = 0; i < sizeof digest; i++)
        kw_buf_printf(&text, "%02x", digest[i]);
    kw_write_bulk(out, kw_buf_str(&text));
    out->failed |= text.failed;
}

/* Returns how many commands it wrote. A script would copy a large value, which SET does not. */
static uint32_t write_expansion(struct kw_job *job, struct kw_str key, struct kw_str stored,
                                struct kw_str value)
{
    struct kw_buf *out = &job->request;
    bool large = value.len >= LEAST_FOR_TEMP_KEY;
    KW_SCOPED_BUF(temp_key);
    if (large) {
        kw_temp_key_name(&temp_key, job, key);
        KW_WRITE_COMMAND(out, KW_STR("SET"), kw_buf_str(&temp_key), value, KW_STR("PX"),
                         KW_TEMP_KEY_TTL);
    }
    kw_script_start(out, &kw_script_expand, 1 + large, 2);
    kw_write_bulk(out, key);
    if (large)
        kw_write_bulk(out, kw_buf_str(&temp_key));
    write_digest(out, stored);
    kw_write_bulk(out, large ? KW_STR("") : value);
    out->failed |= temp_key.failed;
    return 1 + large;
}

static void take_stored(struct kw_job *job, struct kw_str replies)
{
    struct expansion *expansion = (struct expansion *)job;
    if (fails_on(job, replies))
        return;
    uint32_t commands = 0;
    expansion->room = room_in(kw_value_next(&replies).raw);
    kw_job_request(job);
    for (size_t i = 0; i < expansion->batch; i++) {
        struct kw_str key = expansion->walk.names[expansion->walk.count + i];
        struct kw_str stored = kw_value_next(&replies).text;
        if (!kw_envelope_is_for(key, stored))
            continue;
        KW_SCOPED_BUF(value);
        bool opened = kw_envelope_open(&job->worker->compress->codec, &value, stored);
        if (!opened || kw_envelope_is_for(key, kw_buf_str(&value)))
            kw_write_bulk(&expansion->skipped, key);
        if (value.failed || expansion->skipped.failed)
            return kw_job_out_of_memory(job);
        if (opened)
            commands += write_expansion(job, key, stored, kw_buf_str(&value));
        else if (!kw_buf_len(&expansion->damaged))
            kw_buf_add_escaped(&expansion->damaged, key);
    }
    /* For a moment Redis holds the request as well as the values. */
    if (!lacks_room(expansion, 2 * kw_buf_len(&job->request)))
        send_batch(expansion, commands, KW_JOB_PACED, take_expanded);
}

static void expand_next(struct kw_job *job, struct kw_str reply)
{
    struct expansion *expansion = (struct expansion *)job;
    struct kw_walk *walk = &expansion->walk;
    if (!walk->count)
        return kw_walk_go_on(job, reply);
    uint64_t bytes = expansion->lengths[--walk->count];
    for (expansion->batch = 1; walk->count && expansion->batch < kw_job_batch_size(job) &&
                               (bytes += expansion->lengths[walk->count - 1]) <= BATCH_BYTES;
         expansion->batch++)
        walk->count--;
    struct kw_buf *out = kw_job_request(job);
    KW_WRITE_COMMAND(out, KW_STR("INFO"), KW_STR("memory"));
    for (size_t i = 0; i < expansion->batch; i++)
        KW_WRITE_COMMAND(out, KW_STR("GET"), walk->names[walk->count + i]);
    send_batch(expansion, (uint32_t)expansion->batch + 1, 0, take_stored);
}

static bool was_skipped(const struct expansion *expansion, struct kw_str key)
{
    for (struct kw_str keys = kw_buf_str(&expansion->skipped); keys.len;)
        if (kw_str_equal(kw_value_next(&keys).text, key))
            return true;
    return false;
}

static void take_heads(struct kw_job *job, struct kw_str replies)
{
    struct expansion *expansion = (struct expansion *)job;
    struct kw_walk *walk = &expansion->walk;
    if (fails_on(job, replies))
        return;
    free(expansion->lengths);
    if (!(expansion->lengths = calloc(walk->count + 1, sizeof *expansion->lengths)))
        return kw_job_out_of_memory(job);
    size_t envelopes = 0;
    for (size_t i = 0; i < walk->count; i++) {
        struct kw_value head = kw_value_next(&replies);
        walk->incomplete |= kw_walk_key_has_moved(head.raw);
        if (!kw_envelope_is_for(walk->names[i], head.text) ||
            was_skipped(expansion, walk->names[i]))
            continue;
        int64_t len = kw_envelope_length(head.text, KW_MOST_DEFLATED);
        /* Where the head does not tell the length, this is so large that the key goes alone. */
        expansion->lengths[envelopes] = (uint32_t)len;
        expansion->needed += kw_envelope_is_deflated(head.text) ? (uint64_t)KW_MAX(len, 0) : 0;
        walk->names[envelopes++] = walk->names[i];
    }
    expansion->found += envelopes;
    *expansion->count += expansion->dry ? envelopes : 0;
    walk->count = expansion->walks ? envelopes : 0;
    if (expansion->walks || !lacks_room(expansion, expansion->needed))
        expand_next(job, replies);
}

static void ask_for_heads(struct kw_walk *walk)
{
    struct kw_buf *out = kw_job_request(&walk->job);
    for (size_t i = 0; i < walk->count; i++)
        KW_WRITE_COMMAND(out, KW_STR("GETRANGE"), walk->names[i], KW_STR("0"), KW_STR("21"));
    kw_walk_ask(walk, walk->count, KW_JOB_PACED, take_heads);
}

static void take_room(struct kw_job *job, struct kw_str reply)
{
    struct expansion *expansion = (struct expansion *)job;
    expansion->room = room_in(reply);
    expansion->needed = 0;
    if (!fails_on(job, reply))
        kw_walk_go_on(job, reply);
}

static void start_walk(struct kw_job *job, struct kw_str reply)
{
    ((struct expansion *)job)->found = 0;
    kw_walk_start(job, reply);
}

static void take_closed(struct kw_job *job, struct kw_str reply)
{
    const struct expansion *expansion = (struct expansion *)job;
    bool has_patterns = kw_value_of(reply).number, incomplete = expansion->walk.incomplete;
    if (!has_patterns && !incomplete && !expansion->found)
        kw_job_done(job, reply);
    else
        kw_job_sleep(job, has_patterns || incomplete ? 2 * KW_LEASE_MS : 0, start_walk);
}

static void close_and_walk(struct kw_job *job)
{
    struct expansion *expansion = (struct expansion *)job;
    if (expansion->walks++ == MOST_WALKS)
        return kw_job_end(job, KW_JOB_FAILED, "%s",
                          expansion->walk.incomplete ? KW_WALK_INCOMPLETE : KEEPS_COMPRESSING);
    kw_expand_send_step(job, "close", take_closed);
}

/* A proxy that reads an envelope lists its pattern again, if that was lost. */
static void take_rest(struct kw_job *job, struct kw_str reply)
{
    if (kw_value_of(reply).number)
        close_and_walk(job);
    else
        kw_job_done(job, reply);
}

static void end_walk(struct kw_job *job, struct kw_str reply)
{
    struct expansion *expansion = (struct expansion *)job;
    if (expansion->dry)
        return kw_job_done(job, reply);
    if (!expansion->walks || expansion->walk.incomplete)
        return close_and_walk(job);
    if (expansion->found && expansion->walks++ == MOST_WALKS)
        return kw_job_end(job, KW_JOB_FAILED, KEEPS_COMPRESSING);
    if (expansion->found)
        return start_walk(job, reply);
    if (kw_buf_len(&expansion->damaged))
        return kw_job_end(job, KW_JOB_FAILED,
                          "the compressed value of %s cannot be read; SET or DEL it",
                          kw_text_of(&expansion->damaged));
    kw_expand_send_step(job, "drop", take_rest);
}

static void release(struct kw_job *job)
{
    kw_walk_free(job);
    kw_buf_free(&((struct expansion *)job)->skipped);
    kw_buf_free(&((struct expansion *)job)->damaged);
    free(((struct expansion *)job)->lengths);
}

void kw_expand_db(struct kw_job *parent, bool dry, uint64_t *count)
{
    static const struct kw_job_kind kind = {.name = "expand",
                                            .size = sizeof(struct expansion),
                                            .waits_out_outages = true,
                                            .start = start_walk,
                                            .release = release};
    struct expansion *expansion = kw_job_new(parent->worker, &kind, parent->db, KW_STR(""));
    if (!expansion)
        return kw_job_spawn(NULL, parent);
    expansion->walk.job.abandonable = true;
    expansion->walk.one_db = true;
    expansion->walk.type = "string";
    expansion->walk.allows_incomplete = !dry;
    expansion->walk.on_memory = take_room;
    expansion->walk.on_page = ask_for_heads;
    expansion->walk.then = end_walk;
    expansion->dry = dry;
    expansion->count = count;
    kw_job_spawn(&expansion->walk.job, parent);
}

/* The part of merge --all that undoes compression in one db. The patterns are closed first, and go
 * only after a walk that finds no envelope, and if no proxy has opened them again. */
#include "policy/cure/envelope.h"
#include "policy/cure/scripts.h"
#include "policy/layout/names.h"
#include "policy/layout/registry.h"
#include "policy/rules/glob.h"
#include "proxy/cure/compress/catalog.h"
#include "proxy/cure/jobs/jobs.h"
#include "proxy/cure/state.h"
#include "proxy/jobs/survey.h"

#include <openssl/sha.h>

enum {
    MOST_WALKS = 4
};

#define KEEPS_COMPRESSING "a proxy keeps compressing values; take compress out of its rules first"

struct expansion {
    struct kw_survey survey;
    struct kw_buf globs;      /* as bulk strings */
    struct kw_buf lookalikes; /* likewise: keys whose own value would pass for an envelope */
    bool dry;
    uint64_t *count, found;
    unsigned walks;
};

static void expand_next(struct kw_job *job, struct kw_str reply);

void kw_expand_write_step(struct kw_job *job, const char *step)
{
    struct kw_buf *out = kw_job_request(job);
    kw_script_start(out, &kw_script_close, 1, 3);
    kw_write_bulk(out, KW_REGISTRY);
    kw_write_bulk_int(out, (int64_t)(uv_hrtime() ^ job->id << 32) & INT64_MAX);
    kw_write_bulk_int(out, (int64_t)job->id);
    kw_write_word(out, step);
}

static void take_expanded(struct kw_job *job, struct kw_str reply)
{
    *((struct expansion *)job)->count += (uint64_t)kw_value_of(reply).number;
    expand_next(job, reply);
}

static void take_stored(struct kw_job *job, struct kw_str reply)
{
    struct kw_survey *survey = (struct kw_survey *)job;
    struct kw_str key = survey->names[survey->count], stored = kw_value_of(reply).text;
    if (kw_reply_is_error(reply) && !kw_reply_has_code(reply, "WRONGTYPE"))
        return kw_job_fail_with(job, reply);
    if (!kw_envelope_is_for(key, stored))
        return expand_next(job, reply);
    KW_SCOPED_BUF(value);
    KW_SCOPED_BUF(text);
    if (!kw_envelope_open(&job->worker->cure->codec, &value, stored)) {
        kw_buf_add_escaped(&text, key);
        return kw_job_end(job, KW_JOB_FAILED, "the compressed value of %.*s cannot be read",
                          (int)kw_buf_len(&text), kw_buf_str(&text).ptr);
    }
    if (kw_envelope_is_for(key, kw_buf_str(&value)))
        kw_write_bulk(&((struct expansion *)job)->lookalikes, key);
    unsigned char digest[SHA_DIGEST_LENGTH];
    SHA1((const unsigned char *)stored.ptr, stored.len, digest);
    for (size_t i = 0; i < sizeof digest; i++)
        kw_buf_printf(&text, "%02x", digest[i]);
    struct kw_buf *out = kw_job_request(job);
    kw_script_start(out, &kw_script_expand, 1, 2);
    kw_write_bulk(out, key);
    kw_write_bulk(out, kw_buf_str(&text));
    kw_write_bulk(out, kw_buf_str(&value));
    kw_job_batch(job, (struct kw_parcel){.slot = kw_backend_slot(job->worker, key)}, take_expanded);
}

static void expand_next(struct kw_job *job, struct kw_str reply)
{
    struct kw_survey *survey = (struct kw_survey *)job;
    if (!survey->count)
        return kw_survey_go_on(job, reply);
    struct kw_str key = survey->names[--survey->count];
    KW_WRITE_COMMAND(kw_job_request(job), KW_STR("GET"), key);
    kw_job_send(job, key, KW_JOB_SEES_ERRORS, take_stored);
}

static void take_heads(struct kw_job *job, struct kw_str replies)
{
    struct expansion *expansion = (struct expansion *)job;
    struct kw_survey *survey = &expansion->survey;
    size_t sealed = 0;
    for (size_t i = 0; i < survey->count; i++) {
        struct kw_value head = kw_value_next(&replies);
        bool moved = kw_reply_has_code(head.raw, "MOVED") || kw_reply_has_code(head.raw, "ASK");
        if (kw_reply_is_error(head.raw) && !moved && !kw_reply_has_code(head.raw, "WRONGTYPE"))
            return kw_job_fail_with(job, head.raw);
        if (moved || kw_envelope_is_for(survey->names[i], head.text))
            survey->names[sealed++] = survey->names[i];
    }
    expansion->found += sealed;
    *expansion->count += expansion->dry ? sealed : 0;
    survey->count = expansion->dry ? 0 : sealed;
    expand_next(job, replies);
}

static bool is_covered(const struct expansion *expansion, struct kw_str key)
{
    for (struct kw_str keys = kw_buf_str(&expansion->lookalikes); keys.len;)
        if (kw_str_equal(kw_value_next(&keys).text, key))
            return false;
    for (struct kw_str globs = kw_buf_str(&expansion->globs); globs.len;)
        if (kw_glob_match(kw_value_next(&globs).text, key))
            return true;
    return false;
}

static void ask_for_heads(struct kw_survey *survey)
{
    struct kw_buf *out = kw_job_request(&survey->job);
    size_t covered = 0;
    for (size_t i = 0; i < survey->count; i++) {
        if (!is_covered((struct expansion *)survey, survey->names[i]))
            continue;
        kw_head_ask(out, survey->names[i]);
        survey->names[covered++] = survey->names[i];
    }
    survey->count = covered;
    kw_survey_ask(survey, covered, KW_JOB_PACED, take_heads);
}

static void take_rest(struct kw_job *job, struct kw_str reply)
{
    if (kw_value_of(reply).number)
        kw_job_end(job, KW_JOB_FAILED, KEEPS_COMPRESSING);
    else
        kw_job_end(job, KW_JOB_DONE, "done");
}

static void walk(struct kw_job *job, KW_UNUSED struct kw_str reply)
{
    ((struct expansion *)job)->found = 0;
    kw_survey_start((struct kw_survey *)job);
}

static void end_walk(struct kw_job *job, struct kw_str reply)
{
    struct expansion *expansion = (struct expansion *)job;
    if (expansion->dry)
        return kw_job_end(job, KW_JOB_DONE, "done");
    if (expansion->found && ++expansion->walks == MOST_WALKS)
        return kw_job_end(job, KW_JOB_FAILED, KEEPS_COMPRESSING);
    if (expansion->found)
        return walk(job, reply);
    kw_expand_write_step(job, "drop");
    kw_job_send(job, KW_REGISTRY, 0, take_rest);
}

static void take_listed(struct kw_job *job, struct kw_str reply)
{
    struct expansion *expansion = (struct expansion *)job;
    kw_buf_add(&expansion->globs, kw_value_of(reply).items);
    if (expansion->globs.failed)
        return kw_job_out_of_memory(job);
    if (!kw_buf_len(&expansion->globs))
        return kw_job_end(job, KW_JOB_DONE, "done");
    bool closes = kw_value_of(reply).number && !expansion->dry;
    kw_job_sleep(job, closes ? 2 * KW_LEASE_MS : 0, walk);
}

/* The db's registry may have been evicted, and its values left. */
static void take_catalog(struct kw_job *job, struct kw_str reply)
{
    struct expansion *expansion = (struct expansion *)job;
    kw_catalog_read(&expansion->globs, reply);
    kw_expand_write_step(job, expansion->dry ? "list" : "close");
    kw_job_send(job, KW_REGISTRY, 0, take_listed);
}

static void start(struct kw_job *job, KW_UNUSED struct kw_str reply)
{
    kw_catalog_write_question(kw_job_request(job));
    kw_job_send(job, KW_REGISTRY, KW_JOB_AS_PROXY | KW_JOB_SEES_ERRORS, take_catalog);
}

static void release(struct kw_job *job)
{
    kw_survey_free((struct kw_survey *)job);
    kw_buf_free(&((struct expansion *)job)->globs);
    kw_buf_free(&((struct expansion *)job)->lookalikes);
}

struct kw_job *kw_expand_new(struct kw_worker *control, uint32_t db, bool dry, uint64_t *count)
{
    static const struct kw_job_kind kind = {.name = "expand",
                                            .size = sizeof(struct expansion),
                                            .patient = true,
                                            .start = start,
                                            .release = release};
    struct expansion *expansion = kw_job_new(control, &kind, db, KW_STR(""));
    if (!expansion)
        return NULL;
    expansion->survey.one_db = true;
    expansion->survey.on_page = ask_for_heads;
    expansion->survey.then = end_walk;
    expansion->dry = dry;
    expansion->count = count;
    return &expansion->survey.job;
}

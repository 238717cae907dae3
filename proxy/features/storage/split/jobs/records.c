#include "proxy/features/storage/split/jobs/records.h"

#include "policy/layout/names.h"
#include "policy/layout/scripts.h"
#include "proxy/jobs/write.h"
#include "proxy/pipeline/query.h"
#include "proxy/runtime/random.h"

void kw_sweep_turn(struct kw_job *job, uint64_t next_in_ms, bool regardless, kw_job_step *next)
{
    KW_WRITE_SCRIPT(kw_job_request(job), &kw_script_turn, KW_REGISTRY, KW_NUMBER(next_in_ms),
                    kw_str_of(regardless ? "now" : ""));
    kw_job_send(job, KW_REGISTRY, 0, next);
}

static void write_field(struct kw_buf *out, struct kw_str text, bool is_pattern)
{
    kw_write_header(out, '$', (int64_t)text.len + 2);
    kw_buf_add(out, is_pattern ? KW_STR("p:") : KW_STR("k:"));
    kw_buf_add(out, text);
    kw_buf_add(out, KW_STR("\r\n"));
}

void kw_register(struct kw_job *job, struct kw_str key, bool is_new, kw_job_step *next)
{
    struct kw_buf *out = kw_job_request(job);
    kw_script_start(out, &kw_script_register, 1, 3);
    kw_write_bulk(out, KW_REGISTRY);
    write_field(out, key, false);
    kw_write_random(job->worker, out);
    kw_write_word(out, is_new ? "new" : "");
    kw_job_send(job, KW_REGISTRY, KW_JOB_AS_PROXY, next);
}

void kw_unregister(struct kw_job *job, struct kw_str text, bool is_pattern, uint64_t least_age_ms,
                   kw_job_step *next)
{
    struct kw_buf *out = kw_job_request(job);
    kw_script_start(out, &kw_script_unregister, 1, 3);
    kw_write_bulk(out, KW_REGISTRY);
    kw_write_random(job->worker, out);
    kw_write_bulk_int(out, (int64_t)least_age_ms);
    write_field(out, text, is_pattern);
    kw_job_send(job, KW_REGISTRY, KW_JOB_AS_PROXY | KW_JOB_SEES_ERRORS, next);
}

/* A negative time takes the entry off. */
static void write_entry(struct kw_buf *out, struct kw_agenda_entry entry, int64_t due,
                        bool only_earlier)
{
    KW_SCOPED_BUF(text);
    kw_buf_printf(&text, "1 %u %zu ", entry.layout.buckets, entry.key.len);
    kw_buf_add(&text, entry.key);
    kw_buf_add(&text, entry.layout.prefix);
    struct kw_str member = kw_buf_str(&text);
    if (only_earlier)
        KW_WRITE_COMMAND(out, KW_STR("ZADD"), KW_AGENDA, KW_STR("LT"), KW_NUMBER(due), member);
    else if (due >= 0)
        KW_WRITE_COMMAND(out, KW_STR("ZADD"), KW_AGENDA, KW_NUMBER(due), member);
    else
        KW_WRITE_COMMAND(out, KW_STR("ZREM"), KW_AGENDA, member);
    out->failed |= text.failed;
}

void kw_agenda_post(struct kw_job *job, struct kw_agenda_entry entry, int64_t due_unix_ms)
{
    KW_SCOPED_BUF(command);
    write_entry(&command, entry, due_unix_ms, false);
    kw_ask(kw_job_pool(job, KW_JOB_AS_PROXY), KW_AGENDA, &command, 1, &kw_ignore);
}

void kw_agenda_set_move(struct kw_job *job, bool in_progress)
{
    kw_agenda_post(job, (struct kw_agenda_entry){.key = job->key},
                   in_progress ? (int64_t)kw_unix_ms() + KW_AGENDA_RETRY_MS : -1);
}

void kw_agenda_post_by(struct kw_job *job, struct kw_agenda_entry entry, int64_t due_unix_ms,
                       kw_job_step *next)
{
    write_entry(kw_job_request(job), entry, due_unix_ms, true);
    kw_job_send(job, KW_AGENDA, KW_JOB_AS_PROXY, next);
}

bool kw_agenda_parse(struct kw_str member, struct kw_agenda_entry *entry)
{
    int64_t buckets, len;
    if (!kw_str_is(kw_str_cut(&member, ' '), "1") ||
        !kw_str_to_int(kw_str_cut(&member, ' '), &buckets) || buckets < 0 ||
        buckets > KW_MOST_BUCKETS || !kw_str_to_int(kw_str_cut(&member, ' '), &len) || len < 0 ||
        (size_t)len > member.len)
        return false;
    *entry = (struct kw_agenda_entry){{member.ptr, (size_t)len},
                                      {(uint32_t)buckets, kw_str_skip(member, (size_t)len)}};
    return !entry->layout.prefix.len || kw_prefix_is_sound(entry->layout.prefix);
}

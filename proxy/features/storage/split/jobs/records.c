#include "proxy/features/storage/split/jobs/records.h"

#include "policy/layout/names.h"
#include "policy/layout/scripts.h"
#include "proxy/features/storage/split/state.h"
#include "proxy/runtime/random.h"

void kw_sweep_write_turn(struct kw_buf *out, uint64_t next_in_ms, bool regardless)
{
    kw_script_start(out, &kw_script_turn, 1, 2);
    kw_write_bulk(out, KW_REGISTRY);
    kw_write_bulk_int(out, (int64_t)next_in_ms);
    kw_write_word(out, regardless ? "now" : "");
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

static void write_member(struct kw_buf *out, struct kw_agenda_entry entry)
{
    KW_SCOPED_BUF(member);
    kw_buf_printf(&member, "1 %u %zu ", entry.layout.buckets, entry.key.len);
    kw_buf_add(&member, entry.key);
    kw_buf_add(&member, entry.layout.prefix);
    kw_write_bulk(out, kw_buf_str(&member));
    out->failed |= member.failed;
}

void kw_agenda_post(struct kw_job *job, struct kw_agenda_entry entry, int64_t due_unix_ms)
{
    KW_SCOPED_BUF(command);
    kw_write_array(&command, due_unix_ms < 0 ? 3 : 4);
    kw_write_word(&command, due_unix_ms < 0 ? "ZREM" : "ZADD");
    kw_write_bulk(&command, KW_AGENDA);
    if (due_unix_ms >= 0)
        kw_write_bulk_int(&command, due_unix_ms);
    write_member(&command, entry);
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
    struct kw_buf *out = kw_job_request(job);
    kw_write_array(out, 5);
    kw_write_word(out, "ZADD");
    kw_write_bulk(out, KW_AGENDA);
    kw_write_word(out, "LT");
    kw_write_bulk_int(out, due_unix_ms);
    write_member(out, entry);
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

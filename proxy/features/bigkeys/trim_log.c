#include "proxy/features/bigkeys/trim_log.h"

#include "conf/text.h"
#include "proxy/runtime/log.h"

#include <inttypes.h>

enum {
    QUIET_MS = 3600 * 1000,
    KEYS_FOR_A_REASON = 10, /* so that a common reason does not crowd out a rare one */
    LONGEST_KEY = 1000
};

static const char *name_key(struct kw_buf *out, const struct kw_job *job)
{
    kw_buf_add(out, KW_STR("key="));
    kw_buf_add_escaped(out, (struct kw_str){job->key.ptr, KW_MIN(job->key.len, LONGEST_KEY)});
    kw_buf_printf(out, " db=%u", job->db);
    return kw_text_of(out);
}

void kw_trim_log_removal(const char *rule, const struct kw_job *job, uint64_t length)
{
    KW_SCOPED_BUF(key);
    kw_log(KW_LOG_INFO, "scheduled trim: %s rule=%s removed=%" PRIu64 " length=%" PRIu64,
           name_key(&key, job), rule, job->done, length);
}

void kw_trim_log_passed_over(struct kw_trim_log *log, const struct kw_job *job, const char *reason,
                             const char *detail)
{
    uint64_t now = kw_now_ms(job->worker);
    if (now >= log->until_ms)
        *log = (struct kw_trim_log){log->rule, .until_ms = now + QUIET_MS};
    uint64_t reason_hash = kw_hash(kw_str_of(reason)), key_hash = kw_hash(job->key) + job->db;
    size_t alike = 0;
    for (size_t i = 0; i < log->count; i++) {
        if (log->named[i].reason == reason_hash && log->named[i].key == key_hash)
            return;
        alike += log->named[i].reason == reason_hash;
    }
    if (alike == KEYS_FOR_A_REASON || log->count == KW_COUNT(log->named)) {
        log->unnamed++;
        return;
    }
    log->named[log->count].reason = reason_hash;
    log->named[log->count++].key = key_hash;
    KW_SCOPED_BUF(key);
    kw_log(KW_LOG_WARNING, "scheduled trim held back: %s rule=%s because %s%s", name_key(&key, job),
           log->rule, reason, detail);
}

void kw_trim_log_run(struct kw_trim_log *log)
{
    if (log->unnamed && !log->summed_up)
        kw_log(KW_LOG_WARNING, "scheduled trim held back: rule=%s on %" PRIu64 " more keys",
               log->rule, log->unnamed);
    log->summed_up |= log->unnamed > 0;
    log->unnamed = 0;
}

#include "proxy/jobs/write.h"

#include "policy/layout/names.h"
#include "protocol/slot.h"
#include "proxy/runtime/random.h"

struct kw_str kw_number_text(char digits[static 24], int64_t number)
{
    return (struct kw_str){digits, (size_t)snprintf(digits, 24, "%" PRId64, number)};
}

void kw_write_script(struct kw_buf *out, const struct kw_script *script, bool with_stem,
                     const struct kw_str *argv, size_t argc)
{
    if (with_stem)
        kw_script_on_key(out, script, argv[0], argc - 1);
    else
        kw_script_start(out, script, 1, argc - 1);
    for (size_t i = with_stem; i < argc; i++)
        kw_write_bulk(out, argv[i]);
}

/* A name that cannot be split cannot start another in its slot either. */
static void add_stem(struct kw_buf *name, const struct kw_job *job, struct kw_str key)
{
    if (kw_key_can_split(key, job->worker->backend->clustered))
        return kw_stem_of(name, key);
    kw_buf_add(name, KW_STR(KW_HIDDEN_MARK));
    name->failed |= !kw_name_pin(name, kw_key_slot(key));
}

struct kw_buf *kw_job_script(struct kw_job *job, const struct kw_script *script, size_t more_keys,
                             size_t arguments)
{
    struct kw_buf *out = kw_job_request(job);
    KW_SCOPED_BUF(stem);
    add_stem(&stem, job, job->key);
    kw_script_start(out, script, 2 + more_keys, arguments);
    kw_write_bulk(out, job->key);
    kw_write_bulk(out, kw_buf_str(&stem));
    out->failed |= stem.failed;
    return out;
}

void kw_temp_key_name(struct kw_buf *name, const struct kw_job *job, struct kw_str key)
{
    add_stem(name, job, key);
    kw_buf_printf(name, "restore:1:%" PRIx64, kw_random(job->worker));
}

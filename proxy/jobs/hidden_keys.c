#include "proxy/jobs/hidden_keys.h"

#include "policy/layout/names.h"
#include "protocol/slot.h"
#include "proxy/runtime/random.h"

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

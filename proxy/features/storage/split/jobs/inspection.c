#include "proxy/features/storage/split/jobs/inspection.h"

#include "policy/layout/names.h"
#include "policy/layout/scripts.h"
#include "policy/layout/sizing.h"
#include "proxy/features/storage/split/state.h"
#include "proxy/jobs/write.h"

void kw_inspection_write(struct kw_buf *out, uint32_t db, struct kw_str key)
{
    KW_WRITE_STEM_SCRIPT(out, &kw_script_inspect, key, KW_NUMBER(db));
}

struct kw_inspection kw_inspection_of(struct kw_str reply)
{
    struct kw_value fields = kw_value_of(reply);
    if (fields.type != '*')
        return (struct kw_inspection){.fault = fields.text};
    struct kw_inspection key = {
        .fault = kw_value_field(fields, "fault").text,
        .type_name = kw_value_field(fields, "type").text,
        .emptied = kw_value_field(fields, "emptied").text,
        .compact = kw_value_field(fields, "compact").number == 1,
        .compact_buckets = kw_value_field(fields, "compact-buckets").number == 1,
        .can_split = kw_value_field(fields, "count").type == ':',
        .count = (uint64_t)kw_value_field(fields, "count").number,
        .element_size = (uint64_t)kw_value_field(fields, "element-size").number,
        .fence = kw_value_field(fields, "fence").text,
        .eviction = kw_value_field(fields, "eviction").text,
        .moved = (uint64_t)kw_value_field(fields, "moved").number,
        .cancelled = kw_value_field(fields, "cancelled").number == 1,
        .busy = kw_value_field(fields, "busy").number == 1,
        .expires = kw_value_field(fields, "expires").number == 1,
        .field_ttls_possible = kw_value_field(fields, "field-ttls").number == 1,
        .stranded = kw_value_field(fields, "stranded").type == ':',
        .bucket_db = (uint32_t)kw_value_field(fields, "stranded").number,
    };
    key.split = kw_marker_parse(kw_value_field(fields, "marker"), &key.marker) == KW_MARKER_OK;
    int64_t id;
    key.job = kw_str_to_int(kw_value_field(fields, "job").text, &id) ? (uint64_t)id : 0;
    key.pace = kw_str_is(kw_value_field(fields, "pace").text, "gentle") ? KW_PACE_GENTLE
                                                                        : KW_PACE_ADAPTIVE;
    return key;
}

void kw_inspection_ask(struct kw_job *job, kw_job_step *next)
{
    if (!kw_key_can_split(job->key, false))
        return kw_job_end(job, KW_JOB_FAILED, "that is a key of keyweir's own");
    if (!kw_key_can_split(job->key, job->worker->backend->clustered))
        return kw_job_end(job, KW_JOB_FAILED, "it is never split: " KW_UNFIT_NAME);
    kw_inspection_write(kw_job_request(job), job->db, job->key);
    kw_job_send(job, job->key, 0, next);
}

bool kw_inspection_is_big(const struct kw_inspection *key, const struct kw_rule *rule)
{
    if (rule->buckets == KW_BUCKETS_AUTO)
        return key->count >= rule->max_elements.value;
    return rule->buckets != KW_BUCKETS_OFF &&
           kw_size_is_worth_splitting(key->count, key->count * key->element_size, key->compact);
}

bool kw_inspection_obstacle(const struct kw_inspection *inspection, const struct kw_worker *worker,
                            uint32_t db, struct kw_str key, bool force, struct kw_buf *why)
{
    struct kw_str fence = inspection->fence, eviction = inspection->eviction;
    if (kw_str_is(eviction, "unknown"))
        kw_buf_printf(why, "this login may not run INFO, so the eviction policy is not known");
    else if (eviction.len)
        kw_buf_printf(why, "maxmemory-policy %.*s could evict a part of it", (int)eviction.len,
                      eviction.ptr);
    else if (kw_str_is(inspection->type_name, "none"))
        kw_buf_printf(why, "there is no such key");
    else if (!inspection->can_split)
        kw_buf_printf(why, "it is a %.*s, not a hash or a set", (int)inspection->type_name.len,
                      inspection->type_name.ptr);
    else if (!kw_key_can_split(key, worker->backend->clustered))
        kw_buf_printf(why, "it is a key of keyweir's own");
    else if (inspection->split || force)
        return false;
    else if (kw_str_is(fence, "script") || kw_plain_use_seen(KW_PLAIN_FOR_SCRIPT, db, key))
        kw_buf_printf(why, "scripts use it, and would be refused; --force splits it anyway");
    else if (kw_str_is(fence, "login") || kw_plain_use_seen(KW_PLAIN_FOR_LOGIN, db, key))
        kw_buf_printf(why, "a login that may not run scripts uses it in transactions, which "
                           "would be refused; --force splits it anyway");
    else if (kw_str_is(fence, "field-ttl"))
        kw_buf_printf(why, "commands for field TTLs use it, and would be refused; --force splits "
                           "it anyway");
    else
        return false;
    return true;
}

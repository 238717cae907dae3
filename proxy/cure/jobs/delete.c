/* KEYWEIR DELETE. */
#include "policy/cure/scripts.h"
#include "proxy/cure/jobs/jobs.h"

#include <inttypes.h>

struct deletion {
    struct kw_job job;
    enum kw_key_type type;
};

static void finish(struct kw_job *job, KW_UNUSED struct kw_str reply)
{
    enum kw_key_type type = ((struct deletion *)job)->type;
    job->done = job->total;
    if (type)
        kw_job_end(job, KW_JOB_DONE, "deleted a %s of %" PRIu64 " %s", kw_key_type_name(type),
                   job->total, kw_unit_of(type));
    else
        kw_job_end(job, KW_JOB_DONE, "deleted");
}

static void take_remains(struct kw_job *job, struct kw_str reply)
{
    struct kw_str items = kw_value_of(reply).items;
    struct kw_str type = kw_value_next(&items).text;
    if (kw_str_is(type, "none"))
        return kw_job_end(job, KW_JOB_FAILED, "no such key");
    ((struct deletion *)job)->type = kw_key_type_named(type);
    job->total = (uint64_t)kw_value_next(&items).number;
    kw_job_result_text(job, "type", type);
    kw_job_reclaim(job, kw_value_next(&items), finish);
}

static void start(struct kw_job *job, KW_UNUSED struct kw_str reply)
{
    kw_script_on_key(kw_job_request(job), &kw_script_delete, job->key, 0);
    kw_job_send(job, job->key, 0, take_remains);
}

struct kw_job *kw_delete_make(struct kw_worker *control, struct kw_admin_request *request,
                              uint32_t db, struct kw_str user)
{
    /* Not patient: a second try could delete what an application has written since the first. */
    static const struct kw_job_kind kind = {"delete", sizeof(struct deletion), .start = start};
    return kw_job_on_key(control, request, db, user, &kind, (struct kw_keyword[]){{0}});
}

/* The job behind purge-every: MEMORY PURGE on each primary that is fragmented. */
#include "protocol/info.h"
#include "proxy/features/bigkeys/jobs.h"

#include <inttypes.h>

/* The text is followed by a CR, so strtod stops there. */
double kw_fragmentation_in(struct kw_str info)
{
    struct kw_str text = kw_info_value(info, "mem_fragmentation_ratio");
    return text.len ? strtod(text.ptr, NULL) : 0;
}

struct purge {
    struct kw_job job;
    struct kw_node *node;
};

static void purge_next(struct kw_job *job, struct kw_str reply);

static void purge_if_fragmented(struct kw_job *job, struct kw_str reply)
{
    job->total++;
    if (kw_fragmentation_in(kw_value_of(reply).text) <= KW_MOST_FRAGMENTATION)
        return purge_next(job, reply);
    job->done++;
    KW_WRITE_COMMAND(kw_job_request(job), KW_STR("MEMORY"), KW_STR("PURGE"));
    kw_job_send_to_node(job, ((struct purge *)job)->node, 1, 0, purge_next);
}

static void purge_next(struct kw_job *job, KW_UNUSED struct kw_str reply)
{
    struct purge *purge = (struct purge *)job;
    KW_WRITE_COMMAND(kw_job_request(job), KW_STR("INFO"), KW_STR("memory"));
    if ((purge->node = kw_backend_next_primary(job->worker, purge->node)))
        kw_job_send_to_node(job, purge->node, 1, 0, purge_if_fragmented);
    else
        kw_job_end(job, KW_JOB_DONE, "purged %" PRIu64 " of %" PRIu64 " primaries", job->done,
                   job->total);
}

struct kw_job *kw_purge_new(struct kw_worker *control)
{
    static const struct kw_job_kind kind = {"purge", sizeof(struct purge), .start = purge_next};
    return kw_job_new(control, &kind, 0, KW_STR(""));
}

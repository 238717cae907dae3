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

static void purge_if_fragmented(struct kw_job *job, struct kw_str reply)
{
    job->total++;
    if (kw_fragmentation_in(kw_value_of(reply).text) <= KW_MOST_FRAGMENTATION)
        return kw_job_next_primary(job, reply);
    job->done++;
    KW_WRITE_COMMAND(kw_job_request(job), KW_STR("MEMORY"), KW_STR("PURGE"));
    kw_job_send_to_node(job, 1, 0, kw_job_next_primary);
}

static void ask_node(struct kw_job *job, KW_UNUSED struct kw_str reply)
{
    KW_WRITE_COMMAND(kw_job_request(job), KW_STR("INFO"), KW_STR("memory"));
    kw_job_send_to_node(job, 1, 0, purge_if_fragmented);
}

static void finish(struct kw_job *job, KW_UNUSED struct kw_str reply)
{
    kw_job_end(job, KW_JOB_DONE, "purged %" PRIu64 " of %" PRIu64 " primaries", job->done,
               job->total);
}

static void start(struct kw_job *job, KW_UNUSED struct kw_str reply)
{
    kw_job_for_primaries(job, ask_node, finish);
}

struct kw_job *kw_purge_new(struct kw_worker *control)
{
    static const struct kw_job_kind kind = {"purge", sizeof(struct kw_job), .start = start};
    return kw_job_new(control, &kind, 0, KW_STR(""));
}

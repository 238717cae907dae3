/* KEYWEIR DELETE. With WATCH, the job watches the key and offers a page to say so. At the PULL
 * after that it deletes the key, unless that has changed. So the caller can end its own WATCH
 * between the two PULLs, and no change goes unseen. */
#include "policy/bigkeys/archive.h"
#include "policy/bigkeys/scripts.h"
#include "proxy/features/bigkeys/pipe.h"
#include "proxy/shared/forms.h"

#include <inttypes.h>

struct deletion {
    struct kw_job job;
    enum kw_key_type type;
    bool watches;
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
    kw_report_bytes(&job->results, "type", type);
    KW_FORMS_CALL(free_pieces, job, kw_value_of(items));
    kw_job_await(job, finish);
}

static void take_outcome(struct kw_job *job, struct kw_str replies)
{
    kw_value_next(&replies);
    struct kw_value results = kw_value_of(replies);
    struct kw_str error = kw_first_error(results.items);
    if (error.len)
        kw_job_fail_with(job, error);
    else if (results.type != '*')
        kw_job_end(job, KW_JOB_FAILED, KW_CHANGED_SINCE_SAVED);
    else
        take_remains(job, results.items);
}

static void delete_unchanged(struct kw_job *job, KW_UNUSED struct kw_str reply)
{
    struct kw_buf *out = kw_job_script(job, &kw_script_delete, 0, 0);
    KW_WRITE_COMMAND(out, KW_STR("EXEC"));
    kw_job_send_on_link(job, 2, 0, take_outcome);
}

static void take_watch(struct kw_job *job, KW_UNUSED struct kw_str replies)
{
    kw_buf_add(&job->pipe.page, KW_STR("watching"));
    kw_pipe_open(job, KW_PIPE_OFFERING_FOR_ACK, delete_unchanged);
}

static void start(struct kw_job *job, KW_UNUSED struct kw_str reply)
{
    if (!((struct deletion *)job)->watches) {
        kw_job_script(job, &kw_script_delete, 0, 0);
        return kw_job_send(job, job->key, 0, take_remains);
    }
    struct kw_buf *out = kw_job_request(job);
    KW_WRITE_COMMAND(out, KW_STR("WATCH"), job->key);
    KW_WRITE_COMMAND(out, KW_STR("MULTI"));
    kw_job_open_link(job);
    kw_job_send_on_link(job, 2, 0, take_watch);
}

struct kw_job *kw_delete_make(const struct kw_job_order *order)
{
    /* Never resent: a second try could delete what an application has written since the first. */
    static const struct kw_job_kind kind = {"delete", sizeof(struct deletion), .start = start};
    struct deletion *deletion = kw_job_on_key(order, &kind);
    if (!deletion)
        return NULL;
    const struct kw_keyword keywords[] = {{"WATCH", .given = &deletion->watches}, {0}};
    return kw_keywords_read(order->request, 1, keywords, &deletion->job);
}

#include "proxy/features/bigkeys/pipe.h"

#include "proxy/conn/clients/client.h"
#include "proxy/runtime/server.h"

enum {
    GLANCE_MS = 100, /* so that a cancel is noticed */
    ABANDONED_MS = 60000,
    AGAIN_US = 200,
    LONGEST_WAIT_MS = 200
};

static struct kw_pipe *hatch_of(struct kw_job *job)
{
    return (struct kw_pipe *)((char *)job + job->kind->pipe);
}

static void wait_for_caller(struct kw_job *job, struct kw_str reply)
{
    struct kw_pipe *pipe = hatch_of(job);
    if (pipe->state == KW_HATCH_SHUT) {
        kw_job_set_idle(job, false);
        pipe->then(job, reply);
    } else if (kw_now_ms(job->worker) - pipe->touched_ms > ABANDONED_MS) {
        kw_job_end(job, KW_JOB_FAILED, "the command that started it has gone away");
    } else {
        kw_job_sleep(job, GLANCE_MS, wait_for_caller);
    }
}

void kw_pipe_open(struct kw_job *job, unsigned state, kw_job_step *then)
{
    struct kw_pipe *pipe = hatch_of(job);
    if (pipe->page.failed)
        return kw_job_out_of_memory(job);
    pipe->state = state == KW_HATCH_ASKING || kw_buf_len(&pipe->page) ? state : KW_HATCH_SHUT;
    pipe->then = then;
    pipe->touched_ms = kw_now_ms(job->worker);
    kw_job_set_idle(job, true);
    kw_job_sleep(job, 0, wait_for_caller);
}

void kw_pipe_close(struct kw_job *job)
{
    hatch_of(job)->state = KW_HATCH_SHUT;
    kw_buf_free(&hatch_of(job)->page);
}

static void shut(struct kw_job *job)
{
    hatch_of(job)->state = KW_HATCH_SHUT;
    kw_job_sleep(job, 0, wait_for_caller);
}

/* A request that goes to the control worker until the job is ready for it, or for a moment. */
struct call {
    struct kw_broadcast broadcast;
    struct kw_task again;
    struct kw_admin_request *request;
    struct kw_str user;
    int64_t id;
    uint64_t until_ms;
};

static void pull(struct kw_job *job, struct kw_buf *reply)
{
    struct kw_pipe *pipe = hatch_of(job);
    if (pipe->state == KW_HATCH_LENT) {
        shut(job);
    } else if (pipe->state == KW_HATCH_OFFERING || pipe->state == KW_HATCH_LENDING) {
        kw_write_bulk(reply, kw_buf_str(&pipe->page));
        if (reply->failed)
            return;
        kw_buf_clear(&pipe->page);
        if (pipe->state == KW_HATCH_OFFERING)
            shut(job);
        else
            pipe->state = KW_HATCH_LENT;
    }
}

static void push(struct kw_job *job, struct kw_buf *reply, struct kw_str page)
{
    if (hatch_of(job)->state != KW_HATCH_ASKING)
        return;
    kw_buf_add(&hatch_of(job)->page, page);
    kw_write_int(reply, 1);
    shut(job);
}

static void visit(struct kw_broadcast *broadcast, struct kw_worker *control)
{
    struct call *call = KW_CONTAINER(broadcast, struct call, broadcast);
    struct kw_admin_request *request = call->request;
    struct kw_job *job = kw_job_find(control, (uint64_t)call->id);
    if (!job || !job->kind->pipe || (job->login && !kw_str_equal(job->login->user, call->user)))
        return kw_write_error(&request->reply, "ERR this login has no such job that passes data");
    if (kw_job_has_ended(job) && kw_buf_len(&hatch_of(job)->page))
        return kw_write_bulk(&request->reply, kw_buf_str(&hatch_of(job)->page));
    if (kw_job_has_ended(job))
        return kw_write_nil(&request->reply, request->resp);
    hatch_of(job)->touched_ms = kw_now_ms(control);
    if (request->argc == 1)
        pull(job, &request->reply);
    else
        push(job, &request->reply, request->argv[1]);
}

static void depart(struct kw_task *task)
{
    struct call *call = KW_CONTAINER(task, struct call, again);
    kw_broadcast_to(&call->broadcast, call->request->worker,
                    call->request->worker->server->control);
}

static void come_back(struct kw_broadcast *broadcast)
{
    struct call *call = KW_CONTAINER(broadcast, struct call, broadcast);
    struct kw_admin_request *request = call->request;
    struct kw_worker *worker = request->worker;
    if (!kw_buf_len(&request->reply) && !request->reply.failed) {
        if (!worker->stopping && kw_now_ms(worker) < call->until_ms)
            return kw_task_after(worker, &call->again, AGAIN_US);
        kw_write_int(&request->reply, 0);
    }
    kw_admin_finish(request);
    free(call);
}

void kw_pipe_run(struct kw_admin_request *request)
{
    int64_t id;
    bool valid = kw_str_to_int(request->argv[0], &id);
    struct call *call = valid ? malloc(sizeof *call) : NULL;
    if (!call) {
        kw_buf_add(&request->reply,
                   valid ? KW_REPLY_NO_MEMORY : KW_STR("-ERR expected a job's id\r\n"));
        return kw_admin_finish(request);
    }
    *call = (struct call){.broadcast = {.visit = visit, .done = come_back},
                          .again.run = depart,
                          .request = request,
                          .user = kw_client_user(request->client),
                          .id = id,
                          .until_ms = kw_now_ms(request->worker) + LONGEST_WAIT_MS};
    depart(&call->again);
}

#include "proxy/features/bigkeys/pipe.h"

#include "proxy/conn/clients/client.h"
#include "proxy/runtime/control.h"

enum {
    POLL_MS = 100, /* so that a cancel is noticed */
    ABANDONED_MS = 60000,
    AGAIN_US = 200,
    LONGEST_WAIT_MS = 200
};

static void wait_for_caller(struct kw_job *job, struct kw_str reply)
{
    if (job->pipe.state == KW_PIPE_CLOSED) {
        kw_job_set_idle(job, false);
        job->pipe.then(job, reply);
    } else if (kw_now_ms(job->worker) - job->pipe.touched_ms > ABANDONED_MS) {
        kw_job_end(job, KW_JOB_FAILED, "the command that started it has gone away");
    } else {
        kw_job_sleep(job, POLL_MS, wait_for_caller);
    }
}

void kw_pipe_open(struct kw_job *job, enum kw_pipe_state state, kw_job_step *then)
{
    if (job->pipe.page.failed)
        return kw_job_out_of_memory(job);
    job->pipe.state =
        state == KW_PIPE_ASKING || kw_buf_len(&job->pipe.page) ? state : KW_PIPE_CLOSED;
    job->pipe.then = then;
    job->pipe.touched_ms = kw_now_ms(job->worker);
    kw_job_set_idle(job, true);
    kw_job_sleep(job, 0, wait_for_caller);
}

static void resume_job(struct kw_job *job)
{
    job->pipe.state = KW_PIPE_CLOSED;
    kw_job_sleep(job, 0, wait_for_caller);
}

/* PULL or PUSH, which is tried until the job is ready for it, or for LONGEST_WAIT_MS. */
struct pipe_command {
    struct kw_control_call call;
    struct kw_admin_request *request;
    struct kw_str user;
    int64_t id;
    uint64_t until_ms;
};

static void pull(struct kw_job *job, struct kw_buf *reply)
{
    if (job->pipe.state == KW_PIPE_AWAITING_ACK) {
        resume_job(job);
    } else if (job->pipe.state == KW_PIPE_OFFERING || job->pipe.state == KW_PIPE_OFFERING_FOR_ACK) {
        kw_write_bulk(reply, kw_buf_str(&job->pipe.page));
        if (reply->failed)
            return;
        kw_buf_clear(&job->pipe.page);
        if (job->pipe.state == KW_PIPE_OFFERING)
            resume_job(job);
        else
            job->pipe.state = KW_PIPE_AWAITING_ACK;
    }
}

static void push(struct kw_job *job, struct kw_buf *reply, struct kw_str page)
{
    if (job->pipe.state != KW_PIPE_ASKING)
        return;
    kw_buf_add(&job->pipe.page, page);
    kw_write_int(reply, 1);
    resume_job(job);
}

static void try_command(struct kw_control_call *call, struct kw_worker *control)
{
    const struct pipe_command *command = (struct pipe_command *)call;
    struct kw_admin_request *request = command->request;
    struct kw_job *job = kw_job_find(control, (uint64_t)command->id);
    if (!job || !job->pipe.exists || (job->login && !kw_str_equal(job->login->user, command->user)))
        return kw_write_error(&request->reply, "ERR this login has no such job that passes data");
    if (kw_job_has_ended(job) && kw_buf_len(&job->pipe.page))
        return kw_write_bulk(&request->reply, kw_buf_str(&job->pipe.page));
    if (kw_job_has_ended(job))
        return kw_write_nil(&request->reply, request->resp);
    job->pipe.touched_ms = kw_now_ms(control);
    if (request->argc == 1)
        pull(job, &request->reply);
    else
        push(job, &request->reply, request->argv[1]);
    if (!kw_buf_len(&request->reply) && !request->reply.failed &&
        kw_now_ms(control) < command->until_ms)
        call->retry_us = AGAIN_US;
}

static void finish_command(struct kw_control_call *call)
{
    struct kw_admin_request *request = ((struct pipe_command *)call)->request;
    if (!kw_buf_len(&request->reply))
        kw_write_int(&request->reply, 0);
    kw_admin_finish(request);
}

void kw_pipe_run(struct kw_admin_request *request)
{
    struct pipe_command command = {{request->worker, try_command, .done = finish_command},
                                   request,
                                   kw_client_user(request->client),
                                   .until_ms = kw_now_ms(request->worker) + LONGEST_WAIT_MS};
    if (kw_str_to_int(request->argv[0], &command.id))
        return kw_call_control(&command.call, sizeof command);
    kw_write_error(&request->reply, "ERR expected a job's id");
    kw_admin_finish(request);
}

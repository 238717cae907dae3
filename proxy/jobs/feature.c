/* KEYWEIR JOBS and JOB, and the jobs section of INFO. */
#include "proxy/pipeline/feature.h"

#include "proxy/conn/clients/client.h"
#include "proxy/jobs/admin.h"
#include "proxy/pipeline/render.h"
#include "proxy/runtime/control.h"

static const char *const state_names[] = {"queued", "running", "paused",
                                          "done",   "failed",  "cancelled"};
static const char *const verb_names[] = {"pause", "resume", "cancel"};

/* A KEYWEIR command that the control worker answers. */
struct job_command {
    struct kw_control_call call;
    struct kw_admin_request *request;
    kw_job_maker *make;
    struct kw_login *login; /* the control worker reads only its name and password */
    uint32_t db;
    int64_t id;
    int verb;         /* or -1 */
    bool needs_check; /* the request is unchecked, and not from the job's own login */
};

static void finish_command(struct kw_control_call *call)
{
    const struct job_command *command = (struct job_command *)call;
    struct kw_admin_request *request = command->request;
    if (command->needs_check)
        return kw_admin_check(request);
    if (!kw_buf_len(&request->reply))
        kw_write_error(&request->reply, "UNREACHABLE keyweir is stopping or out of memory");
    kw_admin_finish(request);
}

static void send_command(struct job_command command,
                         void (*work)(struct kw_control_call *, struct kw_worker *))
{
    command.call = (struct kw_control_call){command.request->worker, work, .done = finish_command};
    kw_call_control(&command.call, sizeof command);
}

static void submit(struct kw_control_call *call, struct kw_worker *control)
{
    struct job_command *command = (struct job_command *)call;
    struct kw_login *login = kw_login_get(control, command->login->user, command->login->password);
    struct kw_job_order order = {command->request, command->db, command->login->user, control};
    struct kw_job *job = login ? command->make(&order) : NULL;
    if (job) {
        kw_write_int(&command->request->reply, (int64_t)job->id);
        kw_job_submit(job, login);
    } else if (login) {
        kw_login_unref(login);
    }
}

void kw_admin_start_job(struct kw_admin_request *request, kw_job_maker *make)
{
    const struct kw_pool *pool = request->client->pool;
    send_command(
        (struct job_command){
            .request = request, .make = make, .login = pool->login, .db = pool->db},
        submit);
}

static void describe(struct kw_report *report, const struct kw_job *job)
{
    uint64_t until_ms = kw_job_has_ended(job) ? job->ended_ms : kw_now_ms(job->worker);
    kw_report_count(report, "id", job->id);
    kw_report_text(report, "kind", job->name);
    kw_report_key(report, job->key);
    kw_report_count(report, "db", job->db);
    kw_report_text(report, "state", state_names[job->state]);
    kw_report_text(report, "phase", job->phase);
    kw_report_count(report, "done", job->done);
    kw_report_count(report, "total", job->total);
    kw_report_count(report, "elapsed_ms", until_ms - job->started_ms);
    kw_report_bytes(report, "message", kw_buf_str(&job->message));
    KW_EACH_FIELD (result, &job->results.top)
        kw_report_add(report, *result);
    report->arena.failed |= job->results.arena.failed;
}

static void write_job(struct kw_buf *out, int resp, const struct kw_job *job)
{
    KW_SCOPED_REPORT(report);
    describe(&report, job);
    kw_render_resp(out, resp, &report);
}

static void list_jobs(struct kw_control_call *call, struct kw_worker *control)
{
    struct kw_admin_request *request = ((struct job_command *)call)->request;
    size_t count = 0;
    for (const struct kw_job *job = kw_jobs_listed(control); job; job = job->next_listed)
        count++;
    kw_write_array(&request->reply, count);
    for (const struct kw_job *job = kw_jobs_listed(control); job; job = job->next_listed)
        write_job(&request->reply, request->resp, job);
}

static void run_jobs(struct kw_admin_request *request)
{
    send_command((struct job_command){.request = request}, list_jobs);
}

static bool started_by(const struct kw_job *job, const struct kw_login *login)
{
    struct kw_login *own = job ? kw_login_get(job->worker, login->user, login->password) : NULL;
    bool same = own && own == job->login;
    if (own)
        kw_login_unref(own);
    return same;
}

static void show_or_steer(struct kw_control_call *call, struct kw_worker *control)
{
    struct job_command *command = (struct job_command *)call;
    struct kw_buf *reply = &command->request->reply;
    struct kw_job *job = kw_job_find(control, (uint64_t)command->id);
    if ((command->needs_check = command->request->unchecked && !started_by(job, command->login)))
        return;
    if (!job)
        return kw_write_error(reply, "ERR no such job; KEYWEIR JOBS lists them");
    if (command->request->argc == 1)
        return write_job(reply, command->request->resp, job);
    if (command->verb >= 0 && kw_job_has_ended(job))
        return kw_write_error(reply, "ERR the job has ended: %s", state_names[job->state]);
    if (command->verb >= 0 && !job->steering) {
        kw_job_steer(job, (enum kw_job_verb)command->verb);
        command->verb = -1;
    }
    if (job->steering) /* Redis has yet to hear the verb */
        call->retry_us = 1000;
    else
        kw_buf_add(reply, KW_REPLY_OK);
}

static void run_job(struct kw_admin_request *request)
{
    struct job_command command = {
        .request = request, .login = request->client->pool->login, .verb = -1};
    for (int verb = 0; request->argc == 2 && verb < (int)KW_COUNT(verb_names); verb++)
        if (kw_str_is(request->argv[1], verb_names[verb]))
            command.verb = verb;
    if (request->unchecked && request->argc == 2 && command.verb != KW_JOB_CANCEL)
        return kw_admin_check(request);
    if (kw_str_to_int(request->argv[0], &command.id) && (request->argc == 1 || command.verb >= 0))
        return send_command(command, show_or_steer);
    kw_write_error(&request->reply,
                   "ERR expected a job's id, and PAUSE, RESUME, CANCEL or nothing");
    kw_admin_finish(request);
}

static void write_section(struct kw_report *report, struct kw_worker *control)
{
    kw_report_list(report, "job");
    for (const struct kw_job *job = kw_jobs_listed(control); job; job = job->next_listed) {
        if (kw_job_has_ended(job))
            continue;
        KW_SCOPED_REPORT(all);
        describe(&all, job);
        kw_report_row(report, NULL);
        KW_REPORT_PICK(report, &all, "id", "kind", "key", "db", "state", "done", "total");
        kw_report_close(report);
    }
    kw_report_close(report);
}

const struct kw_feature kw_jobs_feature = {
    .start = kw_jobs_start,
    .stop = kw_jobs_stop,
    .commands =
        (const struct kw_admin_command[]){
            {"JOBS", "", "List background jobs, running and lately ended.", 0, 0, run_jobs},
            {"JOB", "id [PAUSE|RESUME|CANCEL]", "Show or steer one job.", 1, 2, run_job},
            {0},
        },
    .sections =
        (const struct kw_section[]){{"jobs", "Jobs", write_section, KW_ON_CONTROL_WORKER}, {0}},
};

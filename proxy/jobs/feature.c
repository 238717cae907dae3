/* KEYWEIR JOBS and JOB, and the jobs section of INFO. */
#include "proxy/pipeline/feature.h"

#include "conf/text.h"
#include "proxy/conn/clients/client.h"
#include "proxy/jobs/admin.h"
#include "proxy/runtime/server.h"

#include <inttypes.h>

static const char *const state_names[] = {"queued", "running", "paused",
                                          "done",   "failed",  "cancelled"};
static const char *const verb_names[] = {"pause", "resume", "cancel"};

/* A request on its way to the control worker and back. */
struct visit {
    struct kw_broadcast broadcast;
    struct kw_task again;
    struct kw_admin_request *request;
    kw_job_maker *make;
    struct kw_login *login; /* only its name and password are read elsewhere */
    uint32_t db;
    int64_t id;
    int verb;      /* or -1 */
    bool stranger; /* the request is unchecked, and not from the job's own login */
    bool wait;     /* Redis has yet to hear the verb */
};

static void depart(struct kw_task *task)
{
    struct visit *visit = KW_CONTAINER(task, struct visit, again);
    struct kw_worker *worker = visit->request->worker;
    visit->wait = false;
    kw_broadcast_to(&visit->broadcast, worker, worker->server->control);
}

static void returned(struct kw_broadcast *broadcast)
{
    struct visit *visit = KW_CONTAINER(broadcast, struct visit, broadcast);
    struct kw_admin_request *request = visit->request;
    if (visit->stranger) {
        free(visit);
        return kw_admin_check(request);
    }
    if (visit->wait && !request->worker->stopping)
        return kw_task_after(request->worker, &visit->again, 1000);
    if (!kw_buf_len(&request->reply))
        kw_write_error(&request->reply, "UNREACHABLE keyweir is stopping or out of memory");
    kw_admin_finish(request);
    free(visit);
}

static void start_visit(struct visit model,
                        void (*at_control)(struct kw_broadcast *, struct kw_worker *))
{
    struct visit *visit = malloc(sizeof *visit);
    if (!visit) {
        kw_buf_add(&model.request->reply, KW_REPLY_NO_MEMORY);
        return kw_admin_finish(model.request);
    }
    *visit = model;
    visit->broadcast = (struct kw_broadcast){.visit = at_control, .done = returned};
    visit->again.run = depart;
    depart(&visit->again);
}

static void submit(struct kw_broadcast *broadcast, struct kw_worker *control)
{
    struct visit *visit = KW_CONTAINER(broadcast, struct visit, broadcast);
    struct kw_login *login = kw_login_get(control, visit->login->user, visit->login->password);
    struct kw_job *job =
        login ? visit->make(control, visit->request, visit->db, login->user) : NULL;
    if (job) {
        kw_write_int(&visit->request->reply, (int64_t)job->id);
        kw_job_submit(job, login);
    } else if (login) {
        kw_login_unref(login);
    }
}

void kw_admin_start_job(struct kw_admin_request *request, kw_job_maker *make)
{
    const struct kw_pool *pool = request->client->pool;
    start_visit(
        (struct visit){.request = request, .make = make, .login = pool->login, .db = pool->db},
        submit);
}

static uint64_t elapsed_ms(const struct kw_job *job)
{
    return (kw_job_has_ended(job) ? job->ended_ms : kw_now_ms(job->worker)) - job->started_ms;
}

static void write_job(struct kw_buf *out, int resp, const struct kw_job *job)
{
    kw_write_map(out, resp, 10 + job->result_count);
    kw_write_pair_count(out, "id", job->id);
    kw_write_pair_word(out, "kind", job->name);
    kw_write_pair(out, "key", job->key);
    kw_write_pair_count(out, "db", job->db);
    kw_write_pair_word(out, "state", state_names[job->state]);
    kw_write_pair_word(out, "phase", job->phase);
    kw_write_pair_count(out, "done", job->done);
    kw_write_pair_count(out, "total", job->total);
    kw_write_pair_count(out, "elapsed_ms", elapsed_ms(job));
    kw_write_pair(out, "message", kw_buf_str(&job->message));
    kw_buf_add(out, kw_buf_str(&job->results));
    out->failed |= job->results.failed;
}

static void list_jobs(struct kw_broadcast *broadcast, struct kw_worker *control)
{
    struct kw_admin_request *request = KW_CONTAINER(broadcast, struct visit, broadcast)->request;
    size_t count = 0;
    for (const struct kw_job *job = kw_jobs_listed(control); job; job = job->next_listed)
        count++;
    kw_write_array(&request->reply, count);
    for (const struct kw_job *job = kw_jobs_listed(control); job; job = job->next_listed)
        write_job(&request->reply, request->resp, job);
}

static void run_jobs(struct kw_admin_request *request)
{
    start_visit((struct visit){.request = request}, list_jobs);
}

static bool started_by(const struct kw_job *job, const struct kw_login *login)
{
    struct kw_login *own = job ? kw_login_get(job->worker, login->user, login->password) : NULL;
    bool same = own && own == job->login;
    if (own)
        kw_login_unref(own);
    return same;
}

static void see_job(struct kw_broadcast *broadcast, struct kw_worker *control)
{
    struct visit *visit = KW_CONTAINER(broadcast, struct visit, broadcast);
    struct kw_buf *reply = &visit->request->reply;
    struct kw_job *job = kw_job_find(control, (uint64_t)visit->id);
    if ((visit->stranger = visit->request->unchecked && !started_by(job, visit->login)))
        return;
    if (!job)
        return kw_write_error(reply, "ERR no such job; KEYWEIR JOBS lists them");
    if (visit->request->argc == 1)
        return write_job(reply, visit->request->resp, job);
    if (visit->verb >= 0 && kw_job_has_ended(job))
        return kw_write_error(reply, "ERR the job has ended: %s", state_names[job->state]);
    if (visit->verb >= 0 && !job->steering) {
        kw_job_steer(job, (enum kw_job_verb)visit->verb);
        visit->verb = -1;
    }
    if (!(visit->wait = job->steering))
        kw_buf_add(reply, KW_REPLY_OK);
}

static void run_job(struct kw_admin_request *request)
{
    struct visit visit = {.request = request, .login = request->client->pool->login, .verb = -1};
    for (int verb = 0; request->argc == 2 && verb < (int)KW_COUNT(verb_names); verb++)
        if (kw_str_is(request->argv[1], verb_names[verb]))
            visit.verb = verb;
    if (request->unchecked && request->argc == 2 && visit.verb != KW_JOB_CANCEL)
        return kw_admin_check(request);
    if (kw_str_to_int(request->argv[0], &visit.id) && (request->argc == 1 || visit.verb >= 0))
        return start_visit(visit, see_job);
    kw_write_error(&request->reply,
                   "ERR expected a job's id, and PAUSE, RESUME, CANCEL or nothing");
    kw_admin_finish(request);
}

struct section {
    struct kw_broadcast broadcast;
    struct kw_report *report;
};

static void add_lines(struct kw_broadcast *broadcast, struct kw_worker *control)
{
    unsigned index = 0;
    for (const struct kw_job *job = kw_jobs_listed(control); job; job = job->next_listed) {
        if (kw_job_has_ended(job))
            continue;
        KW_SCOPED_BUF(key);
        kw_buf_add_escaped(&key, job->key);
        kw_report_line(KW_CONTAINER(broadcast, struct section, broadcast)->report,
                       "job%u:id=%" PRIu64 ",kind=%s,key=%s,db=%u,state=%s,done=%" PRIu64
                       ",total=%" PRIu64,
                       index++, job->id, job->name, kw_text_of(&key), job->db,
                       state_names[job->state], job->done, job->total);
    }
}

static void end_section(struct kw_broadcast *broadcast)
{
    struct section *section = KW_CONTAINER(broadcast, struct section, broadcast);
    kw_report_next(section->report);
    free(section);
}

static void write_section(struct kw_report *report)
{
    struct section *section = malloc(sizeof *section);
    if (!section)
        return kw_report_next(report);
    *section = (struct section){{.visit = add_lines, .done = end_section}, report};
    kw_broadcast_to(&section->broadcast, report->worker, report->worker->server->control);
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
    .sections = (const struct kw_section[]){{"jobs", "Jobs", write_section}, {0}},
};

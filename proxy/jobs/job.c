#include "proxy/jobs/job.h"

#include "conf/text.h"
#include "proxy/runtime/log.h"

#include <assert.h>
#include <inttypes.h>
#include <utlist.h>

enum {
    MOST_KINDS = 32,
    MOST_QUEUED = 20000, /* of one kind; what is turned away is met again, or swept up */
    KEPT_ENDED = 256
};

struct queue {
    const struct kw_job_kind *kind;
    struct kw_job *waiting;
    size_t length;
    unsigned active;
};

struct kw_jobs {
    struct queue queues[MOST_KINDS];
    struct kw_job *running, *offered, *listed;
    size_t ended;
    uint64_t last_id;
};

static struct queue *queue_of(const struct kw_job *job)
{
    struct queue *queue = job->worker->jobs->queues;
    while (queue->kind && queue->kind != job->kind)
        queue++;
    assert(queue < job->worker->jobs->queues + MOST_KINDS - 1);
    queue->kind = job->kind;
    return queue;
}

static void release(struct kw_job *job)
{
    kw_link_clear(&job->link);
    if (job->kind->release)
        job->kind->release(job);
}

void kw_job_free(struct kw_job *job)
{
    if (!kw_job_has_ended(job))
        release(job);
    if (job->login)
        kw_login_unref(job->login);
    kw_task_cancel(&job->task);
    kw_buf_free(&job->message);
    kw_report_free(&job->results);
    kw_buf_free(&job->identity);
    kw_buf_free(&job->pipe.page);
    kw_buf_free(&job->request);
    free(job);
}

void *kw_job_new(struct kw_worker *control, const struct kw_job_kind *kind, uint32_t db,
                 struct kw_str key)
{
    assert(control->control && kind->size >= sizeof(struct kw_job));
    struct kw_job *job = control->stopping ? NULL : calloc(1, kind->size + key.len);
    if (!job)
        return NULL;
    *job = (struct kw_job){.kind = kind, .worker = control, .db = db, .phase = ""};
    job->name = kind->name;
    job->key = (struct kw_str){memcpy((char *)job + kind->size, key.ptr, key.len), key.len};
    job->id = ++control->jobs->last_id;
    return job;
}

static void run(struct kw_job *job)
{
    DL_APPEND2(job->worker->jobs->running, job, prev, next_job);
    queue_of(job)->active += !job->asked_for;
    job->state = KW_JOB_RUNNING;
    job->started_ms = kw_now_ms(job->worker);
    kw_job_sleep(job, 0, job->kind->start);
}

static void admit(struct queue *queue)
{
    unsigned most = queue->kind->most_at_once;
    for (struct kw_job *job; (job = queue->waiting) && (!most || queue->active < most);) {
        DL_DELETE2(queue->waiting, job, prev, next_job);
        queue->length--;
        run(job);
    }
}

static void enqueue(struct kw_job *job)
{
    struct queue *queue = queue_of(job);
    DL_APPEND2(queue->waiting, job, prev, next_job);
    queue->length++;
    admit(queue);
}

void kw_job_list(struct kw_job *job, const char *name)
{
    job->name = name;
    if (job->listed || job->parent)
        return;
    job->listed = true;
    DL_APPEND2(job->worker->jobs->listed, job, prev_listed, next_listed);
    KW_METRIC(job->worker, jobs_running)++;
}

void kw_job_submit(struct kw_job *job, struct kw_login *login)
{
    job->login = login;
    job->asked_for = true;
    kw_job_list(job, job->name);
    run(job);
}

struct kw_job *kw_job_offer(struct kw_job *job, struct kw_str identity)
{
    if (!job)
        return NULL;
    struct kw_jobs *jobs = job->worker->jobs;
    struct kw_job *standing = NULL;
    kw_buf_printf(&job->identity, "%s %u ", job->kind->name, job->db);
    kw_buf_add(&job->identity, identity);
    identity = kw_buf_str(&job->identity);
    HASH_FIND(hh, jobs->offered, identity.ptr, identity.len, standing);
    if (!standing && !job->identity.failed && queue_of(job)->length < MOST_QUEUED)
        HASH_ADD_KEYPTR(hh, jobs->offered, identity.ptr, identity.len, job);
    if (!job->hh.tbl) {
        kw_job_free(job);
        return standing;
    }
    enqueue(job);
    return job;
}

void kw_job_spawn(struct kw_job *job, struct kw_job *parent)
{
    if (!job) {
        if (!parent->failed_children++)
            kw_buf_add(&parent->message, KW_STR("keyweir is out of memory"));
        return;
    }
    if ((job->login = parent->login))
        job->login->refs++;
    job->parent = parent;
    parent->children++;
    enqueue(job);
}

void kw_job_set_idle(struct kw_job *job, bool idle)
{
    struct queue *queue = queue_of(job);
    if (!job->asked_for && job->idle != idle)
        queue->active += idle ? -1U : 1U;
    job->idle = idle;
    admit(queue);
}

void kw_job_result_int(struct kw_job *job, const char *name, int64_t value)
{
    kw_report_add(&job->results, (struct kw_field){name, KW_FIELD_INTEGER, .integer = value});
}

/* The proxy's own go first, so that an operator's outcome is not crowded out before it is read. */
static void forget_one(struct kw_jobs *jobs)
{
    struct kw_job *chosen = NULL;
    size_t asked_for = 0;
    for (struct kw_job *job = jobs->listed; job; job = job->next_listed) {
        if (!kw_job_has_ended(job) || job->steering || job->in_flight)
            continue;
        if (!chosen || !job->asked_for)
            chosen = job;
        if (!job->asked_for || ++asked_for > KEPT_ENDED * 3 / 4)
            break;
    }
    if (!chosen)
        return;
    /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): it cannot follow utlist */
    DL_DELETE2(jobs->listed, chosen, prev_listed, next_listed);
    jobs->ended--;
    kw_job_free(chosen);
}

static void keep_outcome(struct kw_job *job)
{
    struct kw_worker *control = job->worker;
    KW_METRIC(control, jobs_running)--;
    KW_METRIC(control, jobs_done) += job->state == KW_JOB_DONE;
    KW_METRIC(control, jobs_failed) += job->state == KW_JOB_FAILED;
    KW_SCOPED_BUF(key);
    kw_buf_add_escaped(&key, (struct kw_str){job->key.ptr, KW_MIN(job->key.len, 200U)});
    kw_log(job->state == KW_JOB_FAILED ? KW_LOG_WARNING
           : job->asked_for            ? KW_LOG_INFO
                                       : KW_LOG_DEBUG,
           "job %" PRIu64 " (%s %s): %s", job->id, job->name, kw_text_of(&key),
           kw_text_of(&job->message));
    kw_buf_free(&job->request);
    if (++control->jobs->ended > KEPT_ENDED)
        forget_one(control->jobs);
}

static void tell_parent(const struct kw_job *job)
{
    struct kw_job *parent = job->parent;
    assert(parent->children);
    if (job->state != KW_JOB_DONE && !parent->failed_children++) {
        kw_buf_add_escaped(&parent->message, job->key);
        kw_buf_add(&parent->message, job->key.len ? KW_STR(": ") : KW_STR(""));
        kw_buf_add(&parent->message, kw_buf_str(&job->message));
    }
    if (!--parent->children)
        kw_job_sleep(parent, 0, parent->next);
}

void kw_job_end(struct kw_job *job, enum kw_job_state state, const char *format, ...)
{
    struct kw_jobs *jobs = job->worker->jobs;
    assert(!kw_job_has_ended(job));
    if (job->again && state == KW_JOB_DONE && !job->listed) {
        job->again = false;
        return kw_job_sleep(job, 0, job->kind->start);
    }
    struct kw_buf message = {0};
    va_list arguments;
    va_start(arguments, format);
    kw_buf_vprintf(&message, format, arguments);
    va_end(arguments);
    kw_buf_free(&job->message);
    job->message = message;
    job->state = state;
    job->phase = "";
    job->ended_ms = kw_now_ms(job->worker);
    kw_task_cancel(&job->task);
    DL_DELETE2(jobs->running, job, prev, next_job);
    if (job->hh.tbl)
        HASH_DEL(jobs->offered, job);
    kw_job_set_idle(job, true);
    if (job->kind->ended)
        job->kind->ended(job);
    release(job);
    if (!job->pipe.keeps_page)
        kw_buf_free(&job->pipe.page);
    if (job->parent)
        tell_parent(job);
    if (job->listed)
        keep_outcome(job);
    else
        kw_job_free(job);
}

struct kw_job *kw_jobs_listed(const struct kw_worker *control)
{
    return control->jobs->listed;
}

struct kw_job *kw_job_find(const struct kw_worker *control, uint64_t id)
{
    struct kw_job *found = NULL;
    for (struct kw_job *job = control->jobs->listed; job; job = job->next_listed)
        if (job->id == id && (!found || kw_job_has_ended(found)))
            found = job;
    return found;
}

unsigned kw_jobs_working(const struct kw_worker *control)
{
    unsigned count = 0;
    for (const struct kw_job *job = control->jobs->running; job; job = job->next_job)
        count += job->pacer.batch && !job->idle && !job->held && !job->children &&
                 job->pace != KW_PACE_GENTLE;
    return count;
}

int kw_jobs_start(struct kw_worker *worker)
{
    if (!worker->control)
        return 0;
    if (!(worker->jobs = calloc(1, sizeof *worker->jobs)))
        return -ENOMEM;
    /* A move keeps its id when another proxy takes it over, so each starts somewhere else. */
    uint64_t now = uv_hrtime();
    worker->jobs->last_id = kw_hash((struct kw_str){(char *)&now, sizeof now}) % 900000 * 1000;
    return 0;
}

static void free_unlisted(struct kw_job *job)
{
    for (struct kw_job *next; job; job = next) {
        next = job->next_job;
        if (!job->listed)
            kw_job_free(job);
    }
}

void kw_jobs_stop(struct kw_worker *worker)
{
    struct kw_jobs *jobs = worker->jobs;
    if (!jobs)
        return;
    HASH_CLEAR(hh, jobs->offered);
    free_unlisted(jobs->running);
    for (size_t at = 0; at < MOST_KINDS; at++)
        free_unlisted(jobs->queues[at].waiting);
    for (struct kw_job *job; (job = jobs->listed);) {
        jobs->listed = job->next_listed;
        kw_job_free(job);
    }
    free(jobs);
}

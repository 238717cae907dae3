/* The engine for background work. Jobs live on the control worker.
 *
 * A job is a chain of steps. Each step ends by naming the next, through exactly one of
 * the kw_job_send family, kw_job_sleep and kw_job_await, or by ending the job.
 * Pausing and cancelling take effect between steps. */
#pragma once

#include "policy/layout/pace.h"
#include "protocol/write.h"
#include "proxy/conn/links/route.h"
#include "proxy/pipeline/report.h"

enum kw_job_state {
    KW_JOB_QUEUED,
    KW_JOB_RUNNING,
    KW_JOB_PAUSED,
    KW_JOB_DONE,
    KW_JOB_FAILED,
    KW_JOB_CANCELLED,
};

enum kw_job_verb {
    KW_JOB_PAUSE,
    KW_JOB_RESUME,
    KW_JOB_CANCEL,
};

struct kw_job;

/* No reply is an error, unless the step was asked to see errors. */
typedef void kw_job_step(struct kw_job *job, struct kw_str reply);

/* The data that a job passes to or from the subcommand that started it. */
struct kw_pipe {
    bool exists;
    bool keeps_page; /* after the job's end, to be pulled any number of times */
    struct kw_buf page;
    unsigned state;
    kw_job_step *then;
    uint64_t touched_ms;
};

struct kw_job_kind {
    const char *name;
    size_t size;            /* of the struct that starts with the job */
    unsigned most_at_once;  /* of those that no operator asked for; 0 is no limit */
    bool waits_out_outages; /* resends for up to a minute while Redis is away or busy */
    kw_job_step *start;
    void (*release)(struct kw_job *job); /* once, when it ends or is dropped; may be NULL */
    void (*ended)(struct kw_job *job);   /* just before that, if it has ended; may be NULL */

    /* For a job whose state is in Redis; may be NULL. Returns false to leave the verb to the
     * engine. Otherwise it sets `steering` until Redis has it. */
    bool (*steer)(struct kw_job *job, enum kw_job_verb verb);
};

struct kw_job {
    const struct kw_job_kind *kind;
    struct kw_worker *worker;
    struct kw_login *login; /* the caller's; NULL for the proxy's own */
    uint32_t db;
    struct kw_str key;
    enum kw_pace pace;
    uint64_t element_size; /* in bytes, if known: large elements make small batches */

    /* What operators see. */
    uint64_t id;
    const char *name, *phase;
    enum kw_job_state state;
    uint64_t done, total;
    uint64_t started_ms, ended_ms;
    struct kw_buf message;
    struct kw_report results;
    bool listed;

    struct kw_pipe pipe;
    struct kw_link *link; /* see kw_job_open_link */
    struct kw_node *node; /* see kw_job_for_primaries */

    bool again;    /* it was asked for once more while running, and starts over when it ends */
    bool steering; /* see the kind's `steer` */
    bool idle;     /* it only waits, so it holds up no queued job */

    /* Nothing depends on the reply to what it sends, so a cancel need not wait for a silent Redis.
     * It is also cancelled with its parent. */
    bool abandonable;
    bool in_flight; /* set by the engine; an abandoned command may still be, after the end */

    /* The engine's. */
    struct kw_buf identity, request;
    struct kw_backend_request outbound;
    uint32_t send_flags;
    kw_job_step *next, *each_primary, *after_primaries;
    struct kw_waiter waiter;
    struct kw_task task;
    struct kw_pacer pacer;
    uint64_t sent_us, ping_us, failing_since_ms;
    bool asked_for, held, parked, cancelled;
    struct kw_job *parent;
    size_t children, failed_children;
    struct kw_job *prev, *next_job, *prev_listed, *next_listed;
    UT_hash_handle hh;
};

/* Returns a zeroed struct of the kind's size, with the job filled in; NULL if memory has run out or
 * the proxy is stopping. Free it, or submit, offer or spawn it. */
void *kw_job_new(struct kw_worker *control, const struct kw_job_kind *kind, uint32_t db,
                 struct kw_str key);
void kw_job_free(struct kw_job *job);

/* For an operator's job. Takes over the reference to the login. */
void kw_job_submit(struct kw_job *job, struct kw_login *login);

/* For one of the proxy's own, which is not listed until kw_job_list. If one of that kind, db and
 * identity has yet to end, or too many are queued, this one is freed. Returns the one that remains,
 * or NULL. The job may be NULL. */
struct kw_job *kw_job_offer(struct kw_job *job, struct kw_str identity);

/* For a part of another job, with its rights. NULL counts as a part that has failed. */
void kw_job_spawn(struct kw_job *job, struct kw_job *parent);

void kw_job_list(struct kw_job *job, const char *name);

enum kw_job_send_flag {
    KW_JOB_AS_PROXY = 1 << 0,
    KW_JOB_SEES_ERRORS = 1 << 1,
    KW_JOB_PACED = 1 << 2, /* a batch of kw_job_batch_size, sent after the pace's gap */
};

/* Empties and returns the buffer for the next command. */
struct kw_buf *kw_job_request(struct kw_job *job);

/* Sends it to the node of this key. */
void kw_job_send(struct kw_job *job, struct kw_str key, uint32_t flags, kw_job_step *next);

/* Sends it as the backend request says, whose bytes are ignored. */
void kw_job_send_outbound(struct kw_job *job, struct kw_backend_request outbound, uint32_t flags,
                          kw_job_step *next);

/* Sends it, as this many commands, to job->node, or to any node if that is NULL. */
void kw_job_send_to_node(struct kw_job *job, uint32_t commands, uint32_t flags, kw_job_step *next);

/* Runs `each` with job->node set to every primary in turn, and then `then` with it NULL. The steps
 * for one primary end with kw_job_next_primary. */
void kw_job_for_primaries(struct kw_job *job, kw_job_step *each, kw_job_step *then);
void kw_job_next_primary(struct kw_job *job, struct kw_str reply);

uint32_t kw_job_batch_size(const struct kw_job *job);

/* Gives the job a link of its own to its key's node, until it ends. job->link is NULL if that
 * fails, and once the link is lost. */
void kw_job_open_link(struct kw_job *job);

/* Sends the request there at once. It completes this many commands. */
void kw_job_send_on_link(struct kw_job *job, uint32_t commands, uint32_t flags, kw_job_step *next);

void kw_job_sleep(struct kw_job *job, uint64_t ms, kw_job_step *next);

/* Goes on when every spawned job has ended. The first that failed leaves its message here. */
void kw_job_await(struct kw_job *job, kw_job_step *next);

void kw_job_set_idle(struct kw_job *job, bool idle);

void kw_job_result_int(struct kw_job *job, const char *name, int64_t value);

/* The job must not be used afterwards. */
KW_PRINTF(3) void kw_job_end(struct kw_job *job, enum kw_job_state state, const char *format, ...);

/* A last step for a job whose message no one reads. */
void kw_job_done(struct kw_job *job, struct kw_str reply);

/* These end it too. The error is a reply of Redis's. */
void kw_job_fail_with(struct kw_job *job, struct kw_str error);

static inline void kw_job_out_of_memory(struct kw_job *job)
{
    kw_job_end(job, KW_JOB_FAILED, "keyweir is out of memory");
}

static inline bool kw_job_error_will_pass(struct kw_str error)
{
    return kw_reply_is_outage(error) || kw_reply_has_code(error, "READONLY");
}

struct kw_pool *kw_job_pool(const struct kw_job *job, uint32_t flags);

/* Listed jobs, oldest first, by next_listed. */
struct kw_job *kw_jobs_listed(const struct kw_worker *control);
struct kw_job *kw_job_find(const struct kw_worker *control, uint64_t id);

/* How many jobs are sending batches at the adaptive pace now. */
unsigned kw_jobs_working(const struct kw_worker *control);

static inline bool kw_job_has_ended(const struct kw_job *job)
{
    return job->state >= KW_JOB_DONE;
}

void kw_job_steer(struct kw_job *job, enum kw_job_verb verb);

KW_MUST_CHECK int kw_jobs_start(struct kw_worker *worker);
void kw_jobs_stop(struct kw_worker *worker);

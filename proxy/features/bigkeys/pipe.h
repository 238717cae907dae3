/* How a job and the subcommand that started it pass data, a page at a time: KEYWEIR PULL and PUSH.
 * So the proxy opens no file, and holds one page whatever the size of the key. */
#pragma once

#include "proxy/features/bigkeys/jobs.h"

/* A job that has one keeps it in a struct kw_pipe, at the offset that its kind's `pipe` gives. */
struct kw_pipe {
    struct kw_buf page;
    enum {
        KW_PIPE_CLOSED,
        KW_PIPE_OFFERING,         /* until the page is pulled */
        KW_PIPE_OFFERING_FOR_ACK, /* the same, and then a second PULL must acknowledge it */
        KW_PIPE_AWAITING_ACK,
        KW_PIPE_ASKING, /* until a page is pushed */
    } state;
    kw_job_step *then;
    uint64_t touched_ms;
};

/* Ends the job's step. The job fails if the subcommand goes away. An empty page is not offered. */
void kw_pipe_open(struct kw_job *job, unsigned state, kw_job_step *then);

/* For the kind's `ended`. */
void kw_pipe_close(struct kw_job *job);

/* PULL answers with a page and PUSH with 1; either with 0 for "ask again", and with nil once the
 * job has ended. A page that an ended job has kept can be pulled any number of times. */
void kw_pipe_run(struct kw_admin_request *request);

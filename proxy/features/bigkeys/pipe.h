/* How a job and the subcommand that started it pass data, a page at a time: KEYWEIR PULL and PUSH.
 * So the proxy opens no file, and holds one page whatever the size of the key. */
#pragma once

#include "proxy/features/bigkeys/jobs.h"

enum kw_pipe_state {
    KW_PIPE_CLOSED,
    KW_PIPE_OFFERING,         /* until the page is pulled */
    KW_PIPE_OFFERING_FOR_ACK, /* the same, and then a second PULL must acknowledge it */
    KW_PIPE_AWAITING_ACK,
    KW_PIPE_ASKING, /* until a page is pushed */
};

/* Ends the job's step. The job fails if the subcommand goes away. An empty page is not offered. */
void kw_pipe_open(struct kw_job *job, enum kw_pipe_state state, kw_job_step *then);

/* PULL answers with a page and PUSH with 1; either with 0 for "ask again", and with nil once the
 * job has ended. */
void kw_pipe_run(struct kw_admin_request *request);

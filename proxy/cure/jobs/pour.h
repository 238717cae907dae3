/* Stores a huge string with one SET, whose value is passed on piece by piece. Redis reads such an
 * argument into the block that it then keeps, whereas APPEND makes it copy all that it has so far,
 * again and again. */
#pragma once

#include "proxy/jobs/job.h"

/* Zero it first. Each function that takes `then` ends the job's step. */
struct kw_pour {
    struct kw_job *job;
    struct kw_link *link; /* NULL unless it has been opened, and Redis has the memory */
    struct kw_buf bytes;  /* yet to be written */
    uint64_t size, added;
    struct kw_waiter waiter;
    kw_job_step *then;
};

/* For a value of this size, on the node of the job's key. */
void kw_pour_open(struct kw_pour *pour, struct kw_job *job, uint64_t size, kw_job_step *then);

/* Returns false, adding nothing, if the value would pass its size. */
KW_MUST_CHECK bool kw_pour_add(struct kw_pour *pour, struct kw_str key, struct kw_str piece);
void kw_pour_flush(struct kw_pour *pour, kw_job_step *then);

/* Until now, Redis has stored nothing. */
void kw_pour_finish(struct kw_pour *pour, struct kw_str ttl_ms, kw_job_step *then);
void kw_pour_close(struct kw_pour *pour);

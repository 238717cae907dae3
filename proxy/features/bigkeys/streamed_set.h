/* Stores a huge string with one SET, whose value is passed on piece by piece over the job's own
 * link. Redis reads such an argument into the block that it then keeps, whereas APPEND makes it
 * copy all that it has so far, again and again. */
#pragma once

#include "proxy/jobs/job.h"

/* Zero it first. Each function that takes `then` ends the job's step. */
struct kw_streamed_set {
    struct kw_buf bytes; /* yet to be written */
    uint64_t size, added;
};

/* Whether that is the gentler way for a value of this size, by the node's INFO. */
bool kw_streamed_set_suits(struct kw_str info, uint64_t size);

/* Returns false, adding nothing, if the value would pass its size. */
KW_MUST_CHECK bool kw_streamed_set_add(struct kw_streamed_set *set, struct kw_str key,
                                       struct kw_str piece);
void kw_streamed_set_flush(struct kw_streamed_set *set, struct kw_job *job, kw_job_step *then);

/* Until now, Redis has stored nothing. */
void kw_streamed_set_finish(struct kw_streamed_set *set, struct kw_job *job, struct kw_str ttl_ms,
                            kw_job_step *then);

/* What job.c, which keeps jobs, and steps.c, which runs them, know of each other. */
#pragma once

#include "proxy/jobs/job.h"

/* Runs the job's next step at the end of this turn. */
void kw_job_wake(struct kw_job *job);
void kw_job_close_link(struct kw_job *job);

/* How many jobs are sending batches at the adaptive pace now. */
unsigned kw_jobs_working(const struct kw_worker *control);

/* The part of merge --all that undoes compression. */
#pragma once

#include "proxy/jobs/job.h"

/* Spawns a job that stores the compressed values of the parent's db plain again, adds their number
 * to *count, and takes their patterns out of the registry. */
void kw_expand_db(struct kw_job *parent, bool dry, uint64_t *count);

/* Spawns a job that deletes the function libraries in which earlier releases listed patterns. */
void kw_catalog_remove(struct kw_job *parent);

/* Sends the call of lua/close.lua. */
void kw_expand_send_step(struct kw_job *job, const char *step, kw_job_step *next);

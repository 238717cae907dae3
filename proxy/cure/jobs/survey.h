/* A job's paced walk over the names of keys: every primary, and on each every db or one. */
#pragma once

#include "proxy/cure/jobs/jobs.h"

/* Such a job's struct starts with this. job.db follows the walk. */
struct kw_survey {
    struct kw_job job;
    bool one_db;
    struct kw_buf match; /* a glob, or empty */
    struct kw_buf sieve; /* the last five arguments of lua/sieve.lua; empty for every name */

    /* Gets each page that has names, and ends its last step with kw_survey_go_on. */
    void (*on_page)(struct kw_survey *survey);
    kw_job_step *then;

    struct kw_node *node;
    struct kw_str *names; /* never hidden ones */
    size_t count;

    struct kw_buf page, places; /* the places are nodes and dbs yet to visit */
    struct kw_str cursor;
};

void kw_survey_start(struct kw_survey *survey);
void kw_survey_go_on(struct kw_job *job, struct kw_str reply);

/* Sends the job's request, of this many commands, to the node in hand. Errors come to `next`. */
void kw_survey_ask(struct kw_survey *survey, size_t commands, uint32_t flags, kw_job_step *next);

/* Fails the job, and says so, if the replies are one error that is about no key. */
bool kw_survey_lost(struct kw_survey *survey, struct kw_str replies);

void kw_survey_free(struct kw_survey *survey);

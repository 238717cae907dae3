/* KEYWEIR SCAN. scan.c runs the job and writes its report, measure.c finds the big keys in each
 * page of names, and health.c looks at the servers. */
#pragma once

#include "proxy/cure/jobs/findings.h"
#include "proxy/cure/jobs/hatch.h"
#include "proxy/jobs/survey.h"

struct kw_scan {
    struct kw_survey survey;
    struct kw_hatch hatch;    /* keeps the report */
    struct kw_config *config; /* that the findings' rules are in */
    struct kw_buf history;    /* as stored */
    bool forecasts;           /* there is a history, or will be */
    int64_t started_unix_ms;
    uint32_t first_db;

    struct kw_suspect_key *suspects; /* of the page in hand */
    size_t suspect_count, weighed, weighing;
    struct kw_buf answers; /* that the suspects' markers point into */

    struct kw_findings findings;
    uint64_t measured, denied;
    json_t *health;
};

void kw_scan_set_sieve(struct kw_scan *scan);
void kw_scan_measure_page(struct kw_survey *survey);

/* Fills scan->health. */
void kw_scan_check_health(struct kw_job *job, struct kw_str reply);
void kw_scan_conclude(struct kw_job *job, struct kw_str reply);

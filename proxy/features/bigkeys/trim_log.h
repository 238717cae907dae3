/* What a rule's scheduled trims say in the log. Every removal has a line. Keys that they leave
 * alone would have the same lines at every run, so only a few are named, once an hour. */
#pragma once

#include "proxy/jobs/job.h"

/* One rule's memory of what it has said in this hour. It starts with only `rule` set. */
struct kw_trim_log {
    const char *rule; /* its name */
    struct {
        uint64_t reason, key; /* hashes */
    } named[100];
    size_t count;
    uint64_t until_ms, unnamed;
    bool summed_up;
};

/* The job is one key's trim. */
void kw_trim_log_removal(const char *rule, const struct kw_job *job, uint64_t length);

/* The detail goes on from the reason, and may differ from key to key. */
void kw_trim_log_passed_over(struct kw_trim_log *log, const struct kw_job *job, const char *reason,
                             const char *detail);

/* At the end of a run, counts the keys that were not named. */
void kw_trim_log_run(struct kw_trim_log *log);

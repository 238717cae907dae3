/* Goes through one db on every primary, and finds the buckets that no marker uses.
 *
 *   markers:       note the layouts in use
 *   hidden names:  a bucket of any other layout is a suspect
 *   markers again: clear the suspects that one uses after all
 *   then reclaim the rest
 */
#pragma once

#include "policy/layout/marker.h"
#include "proxy/jobs/survey.h"

struct kw_tally {
    uint64_t markers, unknown, orphans, others;
};

/* Such a job's struct starts with this. */
struct kw_census {
    struct kw_survey survey;
    bool only_counts;

    /* Called in the first pass; the marker is NULL if it is of an unknown version. Returns false if
     * it has spawned a job that ends the marker, which the census waits for. */
    bool (*on_marker)(struct kw_census *census, struct kw_str key, const struct kw_marker *marker);
    /* For each orphan, and each hidden name that is not a bucket's. Without it, the latter are not
     * counted. */
    void (*on_hidden)(struct kw_census *census, struct kw_str name, bool is_bucket);

    struct kw_tally found;
    bool any_in_use;
    bool node_evicts; /* the node in hand has a memory cap and may evict keys */

    /* The census's. */
    struct kw_sighting *layouts;
    bool first_pass, short_of_memory;
    kw_job_step *then;
};

/* Of job.db. It may be started again once `then` has been reached. */
void kw_census_start(struct kw_census *census, kw_job_step *then);

/* For a part of the job, which may be NULL for want of memory. */
void kw_census_spawn(struct kw_census *census, struct kw_job *part);

void kw_census_free(struct kw_census *census);

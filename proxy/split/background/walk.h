/* A job's paced scan of one db on every primary, for markers or for hidden names. The job fails if
 * any part cannot be read, so one that goes on has seen everything. */
#pragma once

#include "policy/layout/marker.h"
#include "proxy/jobs/job.h"

/* Such a job's struct starts with this. */
struct kw_walk {
    struct kw_job job;
    /* The marker is NULL if it is of an unknown version. Either may spawn jobs, which the walk
     * waits for before its next page. */
    void (*on_marker)(struct kw_walk *walk, struct kw_str key, const struct kw_marker *marker);
    void (*on_hidden)(struct kw_walk *walk, struct kw_str name);
    kw_job_step *then;

    struct kw_node *node;
    bool node_evicts; /* it has a memory cap and may evict keys */
    struct kw_buf page;
};

void kw_walk_markers(struct kw_walk *walk,
                     void (*visit)(struct kw_walk *, struct kw_str, const struct kw_marker *),
                     kw_job_step *then);
void kw_walk_hidden(struct kw_walk *walk, void (*visit)(struct kw_walk *, struct kw_str),
                    kw_job_step *then);

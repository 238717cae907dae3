/* Goes through one db on every primary, and finds the buckets that no marker uses.
 *
 *   1. markers: note the layouts in use
 *   2. hidden names: a bucket of any other layout may be an orphan
 *   3. markers again, if there was one: the key may have been split meanwhile
 *   4. hand the rest to reclaim jobs, which delete them only on evidence
 */
#pragma once

#include "policy/layout/marker.h"
#include "proxy/jobs/walk.h"

struct kw_orphan_counts {
    uint64_t markers, unknown, orphans, others;
    uint64_t freed; /* buckets */
};

/* Such a job's struct starts with this. */
struct kw_orphan_scan {
    struct kw_walk walk;
    bool only_counts;
    bool frees; /* orphans, at once */

    /* Called in the first pass, if set; the marker is NULL if it is of an unknown version. Returns
     * false if it has spawned a job that ends the marker, which the orphan scan waits for. */
    bool (*on_marker)(struct kw_orphan_scan *scan, struct kw_str key,
                      const struct kw_marker *marker);
    /* For each piece of a layout not in use, and each hidden name that is no layout's. Without it,
     * the latter are not counted. */
    void (*on_hidden)(struct kw_orphan_scan *scan, struct kw_str name, bool is_piece);
    /* For each layout that has no marker, with the buckets that it has. May be NULL. */
    void (*on_orphan)(struct kw_orphan_scan *scan, struct kw_layout layout, uint64_t seen);

    struct kw_orphan_counts found;
    bool any_in_use;
    bool node_evicts; /* the node in hand has a memory cap and may evict keys */

    kw_job_step *then; /* after the dbs are found, or one is scanned */

    /* The orphan scan's. */
    struct kw_seen_layout *layouts;
    struct kw_buf renamed; /* keys of the page whose markers name another key's buckets */
    struct kw_buf dbs;     /* yet to visit, each a uint32_t */
    bool first_pass, has_unused_pieces, short_of_memory;
};

/* For a job over every db: the first finds them and goes on to `then`; the second makes each in
 * turn the job's. */
void kw_orphan_scan_find_dbs(struct kw_job *job, struct kw_str reply);
bool kw_orphan_scan_next_db(struct kw_orphan_scan *scan);

/* Of job.db. It may be started again once `then` has been reached. */
void kw_orphan_scan_start(struct kw_orphan_scan *scan, kw_job_step *then);

void kw_orphan_scan_free(struct kw_orphan_scan *scan);

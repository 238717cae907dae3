/* A job's paced SCAN over the names of keys: every primary, and on each every db or one.
 *
 * The job fails if a page cannot be read. Unless `allows_incomplete` is set, it also fails if the
 * walk may have missed keys: a slot was moving, dbs were swapped, or a node restarted or failed
 * over. Otherwise it has seen every key that kept its name and db. */
#pragma once

#include "policy/layout/scripts.h"
#include "proxy/jobs/job.h"

/* Such a job's struct starts with this. The walk sets job.node and job.db, and counts keys in
 * job.done and job.total. */
struct kw_walk {
    struct kw_job job;
    bool one_db;
    bool hidden;            /* keyweir's own names, in place of all the others */
    bool allows_incomplete; /* `then` is reached even so, and looks at `incomplete` */
    struct kw_buf match;    /* a glob, or empty */
    const char *type;       /* for SCAN's TYPE, or NULL */

    /* A script that stands in for SCAN where the login may run one, or NULL. It gets the cursor,
     * glob and count and then these bulk strings, and adds to SCAN's reply how many keys it saw. */
    const struct kw_script *filter;
    struct kw_buf filter_arguments;
    size_t filter_argument_count;

    /* Each of these two ends its last step with kw_walk_go_on. */
    kw_job_step *on_memory; /* gets the node's INFO memory before each db; may be NULL */
    uint32_t memory_flags;  /* to ask for that with */
    void (*on_page)(struct kw_walk *walk); /* for each page that has names */
    kw_job_step *then;

    struct kw_str *names; /* of the page in hand */
    size_t count;
    bool met_hidden;
    bool incomplete; /* for `then`: the walk may have missed keys */

    /* The walk's. */
    struct kw_buf page, dbs;     /* the latter has each node and db yet to visit */
    struct kw_str cursor;        /* empty before a db's first page */
    uint64_t state, first_state; /* the nodes', hashed: now, and before the first page */
    bool walked;
};

#define KW_WALK_INCOMPLETE \
    "a slot moved, dbs were swapped or a node changed during the walk, so it may have missed keys"

/* It may be started again once `then` has been reached. */
void kw_walk_start(struct kw_job *job, struct kw_str reply);
void kw_walk_go_on(struct kw_job *job, struct kw_str reply);

/* Sends the job's request, of this many commands, to the node in hand. Errors come to `next`. */
void kw_walk_ask(struct kw_walk *walk, size_t commands, uint32_t flags, kw_job_step *next);

static inline bool kw_walk_key_has_moved(struct kw_str reply)
{
    return kw_reply_has_code(reply, "MOVED") || kw_reply_has_code(reply, "ASK");
}

void kw_walk_free(struct kw_job *job);

/* Takes the next db off the text of INFO keyspace. Returns its number of keys, or -1 at the end. */
int64_t kw_keyspace_take(struct kw_str *info, uint32_t *db);

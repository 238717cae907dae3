/* The forms in which keyweir stores a key other than as it was written: split into buckets, or
 * compressed. The storage feature defines them; other code knows them only through this table. */
#pragma once

#include "protocol/buf.h"
#include "protocol/reply.h"

struct kw_job;
struct kw_pool;
struct kw_worker;

/* Any member may be NULL. What takes a job runs on the control worker, and may spawn parts of that
 * job for the caller to await. */
struct kw_stored_form {
    /* Has the key looked at in the background, and put in this form if its rule asks for that.
     * Cheap to repeat. */
    void (*consider)(struct kw_pool *pool, struct kw_str key);

    /* The job has just deleted or replaced its key. `marker` has the fields of the marker that
     * stood there, or is nil. */
    void (*free_pieces)(struct kw_job *job, struct kw_value marker);

    /* A read of the key failed with this message. Records the key as damaged, if it says so. */
    void (*note_damage)(struct kw_worker *worker, uint32_t db, struct kw_str key,
                        struct kw_str message);

    /* Adds a line for each key, in any db, that is damaged or has left pieces behind. */
    void (*list_orphans)(struct kw_job *job, struct kw_buf *lines);

    /* For merge --all, which itself finds and undoes whatever has a marker or a hidden name. This
     * makes the other keys of the job's db plain, and adds their number to *count. It is called
     * again whenever the registry has a field that starts with `registry_prefix`. */
    void (*back_out)(struct kw_job *job, bool dry_run, uint64_t *count);
    const char *registry_prefix;

    /* Once every db is plain: removes what the form keeps outside the dbs. */
    void (*finish_back_out)(struct kw_job *job);
};

/* Up to a NULL. */
extern const struct kw_stored_form *const kw_stored_forms[];

/* Calls this member of every form that has it. */
#define KW_FORMS_CALL(member, ...) \
    do { \
        for (const struct kw_stored_form *const *form_ = kw_stored_forms; *form_; form_++) \
            if ((*form_)->member) \
                (*form_)->member(__VA_ARGS__); \
    } while (0)

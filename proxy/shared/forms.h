/* The forms in which keyweir stores a key other than as it was written: split into buckets, or
 * compressed. The storage feature defines them; other code knows them only through this table. */
#pragma once

#include "protocol/buf.h"
#include "protocol/reply.h"
#include "proxy/pipeline/stage.h"
#include "proxy/shared/storage.h"

struct kw_job;
struct kw_lease;
struct kw_pool;
struct kw_worker;

/* Any member may be NULL. What takes a job runs on the control worker, and may spawn parts of that
 * job for the caller to await. */
struct kw_stored_form {
    /* For the registry (registry.h). */

    /* Whether a key of the db may be in this form, or a rule would put it there. While no form says
     * so, the db's commands pass the storage stage by. */
    bool (*in_use)(const struct kw_lease *lease);

    void (*on_key_listed)(const struct kw_lease *lease, struct kw_str key);
    void (*on_registry_read)(const struct kw_lease *lease);
    void (*on_pattern_refused)(const struct kw_lease *lease, struct kw_str reason);

    /* A db was flushed or swapped, or the policy has changed: drops what it remembers of keys. */
    void (*forget)(struct kw_worker *worker);

    /* For the storage stage. */

    /* What `screen` and `run` must see even in a plain db; up to KW_CMD_UNKNOWN. */
    const enum kw_command_id *watches;

    /* Whether the key may be in this form. */
    bool (*may_hold)(const struct kw_client *client, struct kw_str key);

    /* Whether a rule would have the call store a key in this form. */
    bool (*would_store)(const struct kw_client *client, const struct kw_call *call);

    /* The refusal for a SORT whose BY or GET pattern could reach a key in this form, or nothing. */
    struct kw_str (*sort_refusal)(const struct kw_client *client, struct kw_str pattern);

    /* As a stage's, once the lease is fresh. */
    bool (*ready)(struct kw_request *request);

    /* A request passes every form's `screen`, which may refuse, replace or observe it, and then
     * every form's `run`, which takes it if its key is in that form. Neither may wait. */
    enum kw_verdict (*screen)(struct kw_request *request);
    enum kw_verdict (*run)(struct kw_request *request);

    /* A client's call is going to Redis as it is, perhaps at another form's wish. Returns true if
     * it has sent the call itself. Otherwise it may have put an observer in front of *to. */
    bool (*send)(struct kw_client *client, const struct kw_call *call, struct kw_waiter **to);

    /* See kw_storage_overwrite. Returns false, having done nothing, if no key may be its own. */
    bool (*overwrite)(struct kw_client *client, const struct kw_call *call, kw_send_fn *send,
                      struct kw_waiter *to);

    void (*on_notice)(struct kw_notice *notice);

    /* For jobs. */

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

/* Loops over the forms that have this member; `form` points into the table. */
#define KW_EACH_FORM(form, member) \
    for (const struct kw_stored_form *const *form = kw_stored_forms; *form; form++) \
        if ((*form)->member)

/* Calls this member of every form that has it. */
#define KW_FORMS_CALL(member, ...) \
    do { \
        KW_EACH_FORM (form_, member) \
            (*form_)->member(__VA_ARGS__); \
    } while (0)

/* What the jobs of all proxies share in Redis: the agenda, which is a sorted set of work by the
 * time it is due, and the registry's list of split keys. */
#pragma once

#include "policy/layout/marker.h"
#include "proxy/jobs/job.h"

/* Sends the call of lua/turn.lua. */
void kw_sweep_turn(struct kw_job *job, uint64_t next_in_ms, bool regardless, kw_job_step *next);

/* Sends the call that lists a key in the registry. `is_new` says that it has yet to be split. */
void kw_register(struct kw_job *job, struct kw_str key, bool is_new, kw_job_step *next);

/* Sends the call that takes a key, or else a pattern, out of the registry, if it is at least that
 * old. */
void kw_unregister(struct kw_job *job, struct kw_str text, bool is_pattern, uint64_t least_age_ms,
                   kw_job_step *next);

/* The agenda says when to look at a move, or at a layout's buckets. A layout with no prefix stands
 * for the key's move. */
struct kw_agenda_entry {
    struct kw_str key;
    struct kw_layout layout;
};

KW_MUST_CHECK bool kw_agenda_parse(struct kw_str member, struct kw_agenda_entry *entry);

/* Puts an entry on the agenda, or for a negative time takes it off, and does not wait for that. */
void kw_agenda_post(struct kw_job *job, struct kw_agenda_entry entry, int64_t due_unix_ms);

/* For the job's own key's move: due after KW_AGENDA_RETRY_MS, or taken off. */
void kw_agenda_set_move(struct kw_job *job, bool in_progress);

/* As kw_agenda_post, but as a step of the job, and an earlier time stands. The reply is 1 if the
 * entry is new. */
void kw_agenda_post_by(struct kw_job *job, struct kw_agenda_entry entry, int64_t due_unix_ms,
                       kw_job_step *next);

enum {
    KW_AGENDA_RETRY_MS = 1000 /* after which another proxy looks at what one has begun */
};

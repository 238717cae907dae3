/* The jobs that work on split keys. Each maker returns NULL if memory has run out. */
#pragma once

#include "policy/layout/marker.h"
#include "proxy/features/storage/split/jobs/maintenance.h"
#include "proxy/jobs/job.h"

enum kw_goal {
    KW_GOAL_BY_RULE, /* whatever its rule, its size or the threat of eviction calls for */
    KW_GOAL_RESUME,  /* the same, but a plain key stays plain */
    KW_GOAL_SPLIT,
    KW_GOAL_MERGE,
};

struct kw_move_options {
    enum kw_goal goal;
    struct kw_str user; /* whose rule applies */
    enum kw_pace pace;
    uint32_t buckets; /* 0 leaves it to the rule and the key's size */
    bool force;       /* though scripts use the key */
    bool unlisted;    /* the registry may lack it */
};

struct kw_job *kw_move_new(struct kw_worker *control, uint32_t db, struct kw_str key,
                           const struct kw_move_options *options);

/* Starts one at its rule's pace, unless the key has one. */
void kw_move_offer(struct kw_worker *control, uint32_t db, struct kw_str key,
                   struct kw_move_options options);

/* The same with KW_GOAL_RESUME. */
void kw_move_resume(struct kw_worker *control, uint32_t db, struct kw_str key, bool unlisted);

struct kw_job *kw_verify_new(struct kw_worker *control, uint32_t db, struct kw_str key,
                             enum kw_pace pace);

/* Deletes a layout's buckets if their key is known to have ended. Otherwise it notes the marker's
 * deadline or, if there is no marker, that they are orphans. It adds the buckets that it deletes to
 * *deleted, which may be NULL and must outlive it. */
struct kw_job *kw_reclaim_new(struct kw_worker *control, uint32_t db, struct kw_str key,
                              struct kw_layout layout, enum kw_evidence evidence,
                              uint64_t *deleted);

/* Starts one, unless the layout has one. Returns the one that stands, or NULL. */
struct kw_job *kw_reclaim_offer(struct kw_worker *control, uint32_t db, struct kw_str key,
                                struct kw_layout layout, enum kw_evidence evidence);

/* Spawns one for each layout of the marker of the parent's key. */
void kw_reclaim_spawn(struct kw_job *parent, uint32_t db, const struct kw_marker *marker,
                      enum kw_evidence evidence);

struct kw_job *kw_repair_new(struct kw_worker *control, uint32_t db, struct kw_str key,
                             bool accepts_loss);

/* Lists the orphans and damaged keys of every db, and may free the former. */
struct kw_job *kw_orphans_new(struct kw_worker *control, bool frees);

/* See `free_pieces` and `list_orphans` in proxy/shared/forms.h. */
void kw_reclaim_ended(struct kw_job *job, struct kw_value fields);
void kw_orphans_list(struct kw_job *parent, struct kw_buf *lines);

/* Starts a sweep of the db, unless it has one. */
void kw_sweep_offer(struct kw_worker *control, uint32_t db);

/* Takes everything of keyweir's out of every db. */
struct kw_job *kw_merge_all_new(struct kw_worker *control, bool dry_run);

/* The jobs that work on split keys. Each maker returns NULL if memory has run out. */
#pragma once

#include "policy/layout/marker.h"
#include "proxy/jobs/job.h"

enum kw_goal {
    KW_GOAL_BY_RULE,
    KW_GOAL_RESUME,
    KW_GOAL_SPLIT,
    KW_GOAL_MERGE,
};

struct kw_move_order {
    enum kw_goal goal;
    struct kw_str user; /* whose rule applies */
    enum kw_pace pace;
    uint32_t buckets; /* 0 leaves it to the rule and the key's size */
    bool force;       /* though scripts use the key */
    bool unlisted;    /* the registry may lack it */
};

struct kw_job *kw_move_new(struct kw_worker *control, uint32_t db, struct kw_str key,
                           const struct kw_move_order *order);

/* Starts one with KW_GOAL_BY_RULE, unless the key has one. */
void kw_move_offer(struct kw_worker *control, uint32_t db, struct kw_str key, struct kw_str user,
                   bool unlisted);

/* The same, but a plain key is left as it is. */
void kw_move_resume(struct kw_worker *control, uint32_t db, struct kw_str key, bool unlisted);

struct kw_job *kw_verify_new(struct kw_worker *control, uint32_t db, struct kw_str key,
                             enum kw_pace pace);

/* Deletes a layout's buckets if no marker uses them, and otherwise notes the marker's deadline. */
struct kw_job *kw_reclaim_new(struct kw_worker *control, uint32_t db, struct kw_str key,
                              struct kw_layout layout, uint64_t delay_ms);

/* The same for buckets that were found with no marker. Unless `at_once`, they are left for a day if
 * keys are being carried between servers. */
struct kw_job *kw_reclaim_orphan_new(struct kw_worker *control, uint32_t db,
                                     struct kw_layout layout, bool at_once);

struct kw_job *kw_sweep_new(struct kw_worker *control, uint32_t db);

/* Takes everything of keyweir's out of every db. */
struct kw_job *kw_backout_new(struct kw_worker *control, bool dry_run);

/* Starts the background work on split keys that no operator asks for. It runs on the control
 * worker; the first three functions are for any worker. What gets lost on the way, in a crash or a
 * flood, is found by the sweep. */
#pragma once

#include "policy/layout/marker.h"
#include "proxy/split/state.h"

enum kw_look {
    KW_LOOK_BY_RULE,
    KW_LOOK_UNLISTED /* and the registry may lack it */
};

/* Finishes the key's move, or starts one that its rule, its size or its safety calls for. */
void kw_keeper_look(struct kw_lane *lane, struct kw_str key, enum kw_look look);

/* The marker has ended or got another deadline: reclaims its buckets, or notes when to. */
void kw_keeper_tend(struct kw_worker *worker, uint32_t db, struct kw_str key,
                    const struct kw_marker *marker, uint64_t delay_ms);

/* The db has a registry, so its agenda needs following. */
void kw_keeper_watch(struct kw_worker *worker, uint32_t db);

void kw_keeper_tick(struct kw_worker *control);

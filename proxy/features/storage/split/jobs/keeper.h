/* Starts the background work on split keys that no operator asks for. It runs on the control
 * worker; the first three functions are for any worker. What gets lost on the way, in a crash or a
 * flood, is found by the sweep. */
#pragma once

#include "policy/layout/marker.h"
#include "proxy/features/storage/split/state.h"

enum kw_look {
    KW_LOOK_BY_RULE,
    KW_LOOK_UNLISTED /* and the registry may lack it */
};

/* Why a layout's buckets may go, beside what their owner record says. Each outranks those before.
 */
enum kw_evidence {
    KW_EVIDENCE_NONE,
    KW_EVIDENCE_DUE,   /* by the agenda, which counts for buckets that have no record */
    KW_EVIDENCE_SWEPT, /* a walk of the db has just found no marker of theirs */
    KW_EVIDENCE_ENDED, /* the proxy saw a command end their marker */
    KW_EVIDENCE_FREED  /* by an operator */
};

/* Finishes the key's move, or starts one that its rule, its size or its safety calls for. */
void kw_keeper_look(struct kw_pool *pool, struct kw_str key, enum kw_look look);

/* The marker may have ended or got another name or deadline: reclaims its buckets, or notes when
 * to. */
void kw_keeper_tend(struct kw_worker *worker, uint32_t db, struct kw_str key,
                    const struct kw_marker *marker, enum kw_evidence evidence);

/* The db has a registry, so its agenda needs following. */
void kw_keeper_watch(struct kw_worker *worker, uint32_t db);

void kw_keeper_tick(struct kw_worker *control);

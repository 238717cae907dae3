/* Starts the background jobs on split keys that no operator asks for. The kw_maintain functions
 * are for any worker. They may drop work under load, or lose it in a crash: the sweep finds it. */
#pragma once

#include "policy/layout/marker.h"
#include "proxy/features/storage/split/state.h"

/* Why a layout's buckets may be deleted, besides what their owner record says; weakest first. */
enum kw_evidence {
    KW_EVIDENCE_NONE,
    KW_EVIDENCE_DUE,   /* by the agenda, which counts for buckets that have no record */
    KW_EVIDENCE_SWEPT, /* a walk of the db has just found no marker of theirs */
    KW_EVIDENCE_ENDED, /* the proxy saw a command end their marker */
    KW_EVIDENCE_FREED  /* by an operator */
};

/* Finishes the key's move, or starts one that its rule, its size or its safety calls for.
 * `unlisted` says that the registry may lack the key. */
void kw_maintain_key(struct kw_pool *pool, struct kw_str key, bool unlisted);

/* The marker may have ended or got another name or deadline: reclaims its buckets, or notes when
 * to. */
void kw_maintain_buckets(struct kw_worker *worker, uint32_t db, struct kw_str key,
                         const struct kw_marker *marker, enum kw_evidence evidence);

/* The db has a registry, so its agenda needs following. */
void kw_maintain_db(struct kw_worker *worker, uint32_t db);

void kw_maintenance_tick(struct kw_worker *control);

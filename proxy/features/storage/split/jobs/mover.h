/* A job that moves one key. move.c decides what move to begin; mover.c carries out whichever is in
 * progress, whoever began it. Each goes back to a fresh look at the key when it is through. */
#pragma once

#include "policy/layout/names.h"
#include "policy/layout/sizing.h"
#include "proxy/features/storage/split/jobs/inspection.h"
#include "proxy/features/storage/split/jobs/jobs.h"

struct kw_move {
    struct kw_job job;
    struct kw_move_options options;
    struct kw_buf user;

    /* What is settled on the way to a move. */
    bool buckets_fetched, from_plain, ttls_unchecked, ttls_checked, server_asked, begun, cancelled;
    bool rescues; /* it merges because eviction threatens */
    struct kw_footprint footprint;
    char generation[KW_GENERATION_LEN + 1];
    struct kw_exposure exposure;
    uint64_t compact_entries;
    struct kw_bucket_count size;
    unsigned attempts, listings;

    /* The move in progress. */
    struct kw_marker marker; /* from the latest inspection that found one */
    struct kw_buf inspected; /* the reply that it borrows from */
    bool followed, waited, met_field_ttl, ran_short;
    int64_t name; /* by which this job is told from others at the same move */
    struct kw_waiter steered;
};

void kw_move_inspect(struct kw_job *job, struct kw_str reply);
void kw_move_end_evicted(struct kw_move *move);

void kw_move_follow(struct kw_move *move, const struct kw_inspection *key);
bool kw_move_steer(struct kw_job *job, enum kw_job_verb verb);

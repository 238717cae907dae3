/* What a client is about to do to each key: one write, or all that its transaction has queued. */
#pragma once

#include "policy/admission/forecast.h"
#include "proxy/admission/state.h"

struct kw_plan {
    uint64_t id;
    struct kw_buf calls; /* the offset of each queued write to the key, as a size_t */
    struct kw_size held; /* reserved for them */
    bool disturbed;      /* one of them can grow the key without a reservation */

    bool measured, precise;
    struct kw_mark mark;
    struct kw_forecast forecast;
    size_t applied; /* calls that the forecast includes */
    UT_hash_handle hh;
};

/* Zero it first. The transaction is read only once a limit needs it, and each call only once. */
struct kw_plans {
    struct kw_plan *keys;
    size_t scanned;
    uint32_t db;
};

/* Finds or adds the plan of the client's open transaction. NULL if memory has run out. */
struct kw_plan *kw_plans_get(struct kw_plans *plans, struct kw_client *client, uint64_t id);
void kw_plans_clear(struct kw_plans *plans);

static inline size_t kw_plan_count(const struct kw_plan *plan)
{
    return kw_buf_len(&plan->calls) / sizeof(size_t);
}

/* See kw_admission_parse. Returns false past the last call. */
bool kw_plan_call(const struct kw_plan *plan, struct kw_client *client, size_t index,
                  struct kw_call *call);

/* Drops the measurement and the forecast. */
void kw_plan_restart(struct kw_plan *plan);

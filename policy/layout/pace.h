/* The size of a background job's batches and the gaps between them, from how Redis answers. */
#pragma once

#include "policy/rules/rule.h"

enum {
    KW_MOST_BATCH = 2000
};

/* Zero it first. */
struct kw_pacer {
    uint32_t batch;
    uint64_t idle_us; /* the quickest that Redis has answered a PING */
    uint64_t gap_us;
};

/* Takes in the round trips of a PING and of the batch after it. `jobs` are running at once. */
void kw_pacer_learn(struct kw_pacer *pacer, uint64_t ping_us, uint64_t batch_us, unsigned jobs);

/* `total` is the size of the key, or 0 for a job that is not about one. */
uint32_t kw_pacer_batch(const struct kw_pacer *pacer, enum kw_pace pace, uint64_t total);
uint64_t kw_pacer_gap_us(const struct kw_pacer *pacer, enum kw_pace pace);

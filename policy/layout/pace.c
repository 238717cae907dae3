#include "policy/layout/pace.h"

enum {
    FIRST_BATCH = 16,
    LEAST_BATCH = 128, /* below this the round trip, not the batch, is what takes the time */
    TARGET_US = 6000,
    GENTLE_GAP_US = 100000,
    LONGEST_GAP_US = 1000000
};

void kw_pacer_learn(struct kw_pacer *pacer, uint64_t ping_us, uint64_t batch_us, unsigned jobs)
{
    if (!pacer->batch || ping_us < pacer->idle_us)
        pacer->idle_us = ping_us;
    uint64_t work_us = KW_MAX(batch_us - KW_MIN(ping_us, batch_us), batch_us / 8) + 1;
    uint64_t batch = pacer->batch ? pacer->batch : FIRST_BATCH;
    uint64_t fitting = batch * TARGET_US / KW_MAX(jobs, 1) / work_us;
    uint64_t next = KW_MAX(KW_MIN(fitting, 2 * batch), batch * 3 / 4);
    pacer->batch = (uint32_t)KW_MIN(KW_MAX(next, KW_MIN(2 * batch, LEAST_BATCH)), KW_MOST_BATCH);

    /* The longer a PING queues behind clients, the more of Redis's time is left to them. */
    uint64_t queued_us = ping_us - pacer->idle_us;
    pacer->gap_us = KW_MIN(work_us / 4 + KW_MIN(queued_us / 2, 2 * work_us), LONGEST_GAP_US);
}

uint32_t kw_pacer_batch(const struct kw_pacer *pacer, enum kw_pace pace, uint64_t total)
{
    uint32_t batch = pacer->batch ? pacer->batch : FIRST_BATCH;
    return pace == KW_PACE_GENTLE && total ? (uint32_t)KW_MIN(batch, KW_MAX(total / 1000, 1))
                                           : batch;
}

uint64_t kw_pacer_gap_us(const struct kw_pacer *pacer, enum kw_pace pace)
{
    return KW_MAX(pacer->gap_us, pace == KW_PACE_GENTLE ? GENTLE_GAP_US : 0);
}

#include "policy/heat/gather.h"

#include "protocol/str.h"

enum {
    FULL_BATCH = 64, /* clients; from here on Redis saves little more */
    PROBE_EVERY_MS = 50
};

static void begin_batch(struct kw_gather *gather, uint64_t batch, uint64_t now_ms)
{
    /* One batch that falls short may be a hiccup. */
    uint32_t kept = gather->target;
    if (gather->waiting < kept)
        kept -= kept / 16 + 1;
    gather->target = KW_MIN(KW_MAX(gather->waiting, kept), FULL_BATCH);
    gather->probing = gather->batch && now_ms >= gather->probed_ms + PROBE_EVERY_MS;
    if (gather->probing)
        gather->probed_ms = now_ms;
    gather->batch = batch;
    gather->waiting = 0;
}

uint32_t kw_gather_join(struct kw_gather *gather, uint64_t batch, uint64_t now_ms)
{
    if (batch != gather->batch)
        begin_batch(gather, batch, now_ms);
    uint32_t wanted = gather->probing ? FULL_BATCH : gather->target;
    return ++gather->waiting < wanted && wanted >= KW_CROWD ? KW_LONGEST_GAP_US
                                                            : KW_SHORTEST_GAP_US;
}

#include "policy/heat/batch_delay.h"

#include "protocol/str.h"

enum {
    FULL_BATCH = 64, /* clients; from here on Redis saves little more */
    PROBE_EVERY_MS = 50
};

static void begin_batch(struct kw_batch_delay *delay, uint64_t batch, uint64_t now_ms)
{
    /* One batch that falls short may be a hiccup. */
    uint32_t kept = delay->target;
    if (delay->waiting < kept)
        kept -= kept / 16 + 1;
    delay->target = KW_MIN(KW_MAX(delay->waiting, kept), FULL_BATCH);
    delay->probing = delay->batch && now_ms >= delay->probed_ms + PROBE_EVERY_MS;
    if (delay->probing)
        delay->probed_ms = now_ms;
    delay->batch = batch;
    delay->waiting = 0;
}

uint32_t kw_batch_delay_join(struct kw_batch_delay *delay, uint64_t batch, uint64_t now_ms)
{
    if (batch != delay->batch)
        begin_batch(delay, batch, now_ms);
    uint32_t wanted = delay->probing ? FULL_BATCH : delay->target;
    return ++delay->waiting < wanted && wanted >= KW_MANY_READERS ? KW_LONGEST_GAP_US
                                                                  : KW_SHORTEST_GAP_US;
}

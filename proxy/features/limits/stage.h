/* The limits stage of the chain in proxy/conn/clients/stages.h.
 *
 *   ready: growth_gate, read_gate, unlink, evict   what needs an answer from Redis first
 *   run:   values, the gates' verdict, throttle, evict, then seen and sampler for what passes
 *
 * A command that no limit concerns costs a table lookup and a comparison of its size. */
#pragma once

#include "proxy/conn/clients/client.h"
#include "proxy/conn/clients/notice.h"
#include "proxy/pipeline/request.h"

#include <stdatomic.h>

enum kw_concern {
    KW_CONCERN_GATE = 1 << 0,
    KW_CONCERN_RUN = 1 << 1,
    KW_CONCERN_ESTIMATES = 1 << 2, /* it matters only while some key has an estimate */
    KW_CONCERN_SAMPLES = 1 << 3,   /* it only needs to be counted */
    KW_CONCERN_SCRIPT = 1 << 4,    /* it only needs to be timed now and then */
};

/* The first member of a worker's struct kw_limits. */
struct kw_limits_summary {
    uint64_t least_size;
    const atomic_uint *estimates;
    uint8_t concerns[KW_CMD_COUNT];
};

bool kw_limits_gate(struct kw_client *client, const struct kw_call *call);
void kw_limits_judge(struct kw_client *client, const struct kw_call *call, struct kw_waiter *to);

static inline const struct kw_limits_summary *kw_limits_summary(const struct kw_client *client)
{
    return (const struct kw_limits_summary *)client->worker->limits;
}

static inline bool kw_limits_ready(struct kw_client *client, const struct kw_call *call)
{
    return KW_LIKELY(!(kw_limits_summary(client)->concerns[call->command->id] & KW_CONCERN_GATE)) ||
           kw_limits_gate(client, call);
}

void kw_limits_notice(struct kw_notice *notice);

/* Judges a large command that is still arriving: see kw_frame_peek. Returns true after writing the
 * refusal, and the rest is then discarded. It is asked again as the command grows, and `run` sees
 * the whole of one that was not refused. */
bool kw_limits_refuses_early(struct kw_client *client, const struct kw_call *call, uint32_t known,
                             struct kw_buf *refusal);

/* For such a command, whose start is `input`: returns true if it has values that will be evicted,
 * after writing to `out` what is to replace `input`. The next *to_come bytes from the client are
 * the rest of the last such value, and must be thrown away before it is asked again. */
bool kw_limits_drops_values(const struct kw_client *client, const struct kw_frame *frame,
                            struct kw_str input, struct kw_buf *out, size_t *to_come);

/* Frees client->limits. */
void kw_limits_leave(struct kw_client *client);

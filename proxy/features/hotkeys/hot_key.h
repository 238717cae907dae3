/* One hot key on one worker, and what is being done about it. */
#pragma once

#include "proxy/features/hotkeys/links.h"
#include "proxy/features/hotkeys/offload.h"

struct kw_hot_key {
    struct kw_heat_info info;
    struct kw_worker *worker;
    struct kw_offload *offload; /* or NULL */
    struct kw_hot_link *links;
    struct kw_usage usage;
    struct kw_backoff backoff;
    uint32_t gap_us; /* as the latest reader was told */
    bool split;
    bool read_in[2];         /* whether clients read it in RESP2, and in RESP3 */
    uint32_t ticks_off_plan; /* ticks in a row at which the plan was not the offload's step */
    double write_qps, share; /* through all workers */
    float local_qps;

    const struct kw_rule *rule; /* for the plan: the first that any reader met lately */
    uint64_t ruled_ms;
    const struct kw_rule *pool_rule; /* of the latest reader */
    uint64_t pool_id;

    struct kw_relief_status status;
    struct kw_hot_key *prev, *next;
};

/* Answers a repeatable read of the key from a plain client. */
void kw_hot_key_read(struct kw_hot_key *hot_key, struct kw_client *client,
                     const struct kw_call *call, struct kw_waiter *to);

/* Sends such a read to the key itself, shared if it can be. With a relief it may wait for others.
 */
void kw_read_shared(struct kw_hot_key *paced, struct kw_client *client, const struct kw_call *call,
                    struct kw_waiter *to);

/* After a merge, under the lock: gives each hot key a relief, and trades news with the hot-key
 * table. */
void kw_hot_keys_sync(struct kw_hot *hot);

/* Then, without the lock: ends the relief of keys that have cooled and steers the others. */
void kw_hot_keys_tick(struct kw_hot *hot);

void kw_hot_keys_reconfigure(struct kw_hot *hot);
void kw_hot_keys_stop(struct kw_hot *hot);

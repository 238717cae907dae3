/* One hot key on one worker, and what is being done about it. */
#pragma once

#include "proxy/features/hotkeys/lines.h"
#include "proxy/features/hotkeys/standin.h"

struct kw_relief {
    struct kw_heat_subject subject;
    struct kw_worker *worker;
    struct kw_standin *standin; /* or NULL */
    struct kw_line *lines;
    struct kw_usage usage;
    struct kw_setbacks setbacks;
    uint32_t gap_us; /* as the latest reader was told */
    bool split;
    bool spoken[2];          /* whether clients read it in RESP2, and in RESP3 */
    uint32_t doubts;         /* ticks in a row at which the plan was not the stand-in's step */
    double write_qps, share; /* through all workers */
    float pace;

    const struct kw_rule *rule; /* for the plan: the first that any reader met lately */
    uint64_t ruled_ms;
    const struct kw_rule *pool_rule; /* of the latest reader */
    uint64_t pool_id;

    struct kw_heat_note note;
    struct kw_relief *prev, *next;
};

/* Answers a repeatable read of the key from a plain client. */
void kw_relief_read(struct kw_relief *relief, struct kw_client *client, const struct kw_call *call,
                    struct kw_waiter *to);

/* Sends such a read to the key itself, shared if it can be. With a relief it may wait for others.
 */
void kw_read_shared(struct kw_relief *paced, struct kw_client *client, const struct kw_call *call,
                    struct kw_waiter *to);

/* After a merge, under the lock: gives each hot key a relief, and trades news with the board. */
void kw_reliefs_meet_board(struct kw_hot *hot);

/* Then, without the lock: ends the relief of keys that have cooled and steers the others. */
void kw_reliefs_tick(struct kw_hot *hot);

void kw_reliefs_reconfigure(struct kw_hot *hot);
void kw_reliefs_stop(struct kw_hot *hot);

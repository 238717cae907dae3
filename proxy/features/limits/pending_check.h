/* What the limits know of a request while they find out whether it may pass. The stage's `ready` is
 * asked about the same request again and again, and keeps its place here. */
#pragma once

#include "proxy/features/limits/key_writes.h"
#include "proxy/features/limits/probe.h"

/* A pipeline of updates to a full key. Each must be shown to add nothing, so one probe also asks
 * about the commands right behind its own. It asks further ahead while that pays. */
struct kw_updates {
    uint32_t reach;     /* commands to ask about next time */
    uint32_t asked;     /* by the probe in flight */
    uint32_t confirmed; /* the client's next commands, which only update */
    uint64_t key_id;
    struct kw_mark mark;
};

/* What outlasts a request: the client's `limits`. */
struct kw_limits_client {
    struct kw_writes_by_key by_key; /* of its open transaction */
    struct kw_updates updates;
};

struct kw_pending_check {
    struct kw_client *client;
    bool decided;
    bool no_memory; /* so it gets an error, and does not pass unchecked */
    struct kw_breach breach;
    bool names_checked, names_exist, rights_asked;

    struct kw_waiter waiter;
    bool answered;
    struct kw_buf answers;
    struct kw_task pause;

    /* Of a write. The estimate is pinned, and once decided has `reserved` on it. */
    struct kw_estimate *estimate;
    struct kw_reserved reserved;
    uint32_t waits;
    bool asked_bytes;
    struct kw_key_writes alone; /* outside a transaction */

    /* Of a read. */
    uint64_t *lengths;
    bool unmeasured;
};

/* Made on first use, with the client's `limits`. If memory has run out, it closes the client and
 * returns NULL. */
struct kw_pending_check *kw_pending_check_of(struct kw_request *request);

static inline struct kw_pending_check *kw_pending_check_find(const struct kw_request *request)
{
    return request->state[KW_STAGE_LIMITS];
}

/* The stage's `release`. Gives up a reservation that was not used. */
void kw_pending_check_release(struct kw_request *request, void *state);

/* Whether to go on and probe. If not, it is decided or waits for the client's earlier replies. */
bool kw_pending_check_may_probe(struct kw_pending_check *pending, const struct kw_call *call);

/* Holds the client meanwhile. */
void kw_pending_check_ask(struct kw_pending_check *pending, struct kw_str key,
                          struct kw_questions questions);

/* Measures a command's key into *length and into its estimate, either of which may be NULL. Takes
 * over the estimate's pin. */
void kw_pending_check_measure(struct kw_pending_check *pending, const struct kw_command *command,
                              struct kw_str key, struct kw_estimate *estimate, uint64_t *length);

/* Also measures the keys of the commands behind this one, so that a pipeline waits once.
 * The client must be idle. Returns whether it is now held for that. */
bool kw_pending_check_look_ahead(struct kw_pending_check *pending);

/* Its key could not be measured. It passes unchecked, unless `no_memory` is set. */
void kw_pending_check_give_up(struct kw_pending_check *pending);

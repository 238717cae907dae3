/* What a client is about to do to each key: one write, or all that its transaction has queued.
 *
 * A queued RENAME or COPY is a fork. The destination either keeps its history or takes over the
 * source's, and which depends on whether one of them is empty by then. The likelier is tried first.
 */
#pragma once

#include "policy/limits/forecast.h"
#include "proxy/features/limits/state.h"

struct kw_queued_write {
    size_t offset;   /* of the write, in the transaction */
    uint32_t key_at; /* the key's name at that time */
    bool forks;
};

struct kw_key_writes {
    uint64_t id;
    struct kw_buf calls; /* a struct kw_queued_write for each queued write */
    struct kw_buf other; /* the same, if the latest fork goes the other way */
    size_t fork;         /* its offset, while there is another way */
    struct kw_size held; /* reserved for them */
    bool disturbed;      /* one of them can grow the key without a reservation */

    bool measured, precise;
    struct kw_mark mark;
    struct kw_forecast forecast;
    size_t applied; /* calls that the forecast includes */
    UT_hash_handle hh;
};

/* Zero it first. The transaction is read only once a limit needs it, and each call only once. */
struct kw_writes_by_key {
    struct kw_key_writes *keys;
    size_t scanned, inherited;
    uint32_t db;
};

/* One key's writes in the client's open transaction. NULL if memory has run out. */
struct kw_key_writes *kw_transaction_writes(struct kw_client *client, struct kw_str key);
void kw_writes_by_key_clear(struct kw_writes_by_key *by_key);

static inline size_t kw_key_writes_count(const struct kw_key_writes *writes)
{
    return kw_buf_len(&writes->calls) / sizeof(struct kw_queued_write);
}

/* See kw_limits_parse. Returns NULL past the last call. */
const struct kw_queued_write *kw_key_writes_call(const struct kw_key_writes *writes,
                                                 struct kw_client *client, size_t index,
                                                 struct kw_call *call);

/* The name that the content of `key` has before the transaction. */
struct kw_str kw_key_writes_origin(const struct kw_key_writes *writes, struct kw_client *client,
                                   struct kw_str key);

/* For a fork at which the key is empty. Returns true if the forecast starts again, the other way.
 */
bool kw_key_writes_take_other_way(struct kw_key_writes *writes, const struct kw_queued_write *fork);

/* Drops the measurement and the forecast. */
void kw_key_writes_restart(struct kw_key_writes *writes);

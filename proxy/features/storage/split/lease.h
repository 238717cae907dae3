/* A worker's copy of each db's registry. It is read only while commands come for that db. */
#pragma once

#include "policy/layout/names.h"
#include "policy/layout/registry.h"
#include "proxy/features/storage/split/state.h"

struct kw_lease {
    uint32_t db;
    struct kw_split *split;
    struct kw_registry registry;
    struct kw_coverage *listed;   /* its entries for compression */
    struct kw_coverage *coverage; /* the same, or NULL while no key can hold a compressed value */
    struct kw_lease
        *first_db; /* db 0's, for any other: see proxy/features/storage/compress/coverage.h */
    uint64_t renew_ms, until_ms;
    bool own_login_denied, ever_read;
    bool readable;        /* a read has succeeded, and none has been denied since */
    struct kw_buf outage; /* why none has yet, as a reply; see blind.h */
    size_t unlisted;      /* at least the entries that Redis does not list */

    /* The read in progress. */
    struct kw_pool *pool;
    void (*next)(struct kw_lease *lease, struct kw_str reply);
    struct kw_waiter waiter;
    struct kw_registry_read whole;
    struct kw_buf stamp; /* before its first page */
    uint64_t asked_ms;
    bool outdated;
    struct kw_task patience;
    struct kw_parked parked;

    uint64_t claim_after_ms; /* the proxy's own login was denied, so nothing is split until then */
    uint64_t used_ms;        /* when a value was last compressed under one of its patterns */
    uint64_t watched_until_ms; /* it is read even while no command comes: see kw_fence_if_used */
    UT_hash_handle hh;
};

struct kw_lease *kw_lease_search(struct kw_split *split, uint32_t db);

/* NULL if no command has come for the db. */
static inline struct kw_lease *kw_lease_find(struct kw_split *split, uint32_t db)
{
    struct kw_lease *last = split->last_lease;
    return KW_LIKELY(last && last->db == db) ? last : kw_lease_search(split, db);
}

/* The entry that covers the key, or NULL. */
static inline struct kw_entry *kw_lease_match(const struct kw_lease *lease, struct kw_str key)
{
    struct kw_entry *entry = kw_registry_match(&lease->registry, key);
    return entry && kw_key_can_split(key, lease->split->worker->backend->clustered) ? entry : NULL;
}

/* Adds an entry that Redis may not list yet. Returns NULL if memory has run out. */
struct kw_entry *kw_lease_add(struct kw_lease *lease, struct kw_str text, bool is_pattern);

/* Parks the client, and says no, while the copy for its db is too old to go by. */
bool kw_lease_ready(struct kw_client *client);

/* Runs FLUSHDB, FLUSHALL or SWAPDB, and ends every worker's leases. */
void kw_lease_run_flush(struct kw_client *client, const struct kw_call *call, struct kw_waiter *to);

/* Which keys may be compressed has changed. */
void kw_leases_publish(struct kw_split *split);

/* The policy has changed. */
void kw_leases_review(struct kw_split *split);

void kw_leases_tick(struct kw_split *split);
void kw_leases_free(struct kw_split *split);

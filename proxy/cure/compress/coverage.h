/* The patterns under which a db may hold compressed values. They are entries of the registry of
 * split keys, and are read with it: see proxy/split/lease.h. Those of every other db count too,
 * since a swap can bring their values at any moment: see catalog.h. */
#pragma once

#include "proxy/split/lease.h"

struct kw_coverage;

/* The client's db's, or NULL if it has no such pattern. */
static inline struct kw_coverage *kw_coverage_of(const struct kw_client *client)
{
    const struct kw_lease *lease = kw_lease_find(client->worker->split, client->db);
    return lease ? lease->coverage : NULL;
}

bool kw_coverage_has(const struct kw_coverage *coverage, struct kw_str key);

/* Whether a pattern of SORT's BY or GET could read a string that is covered. */
bool kw_coverage_reached_by(const struct kw_coverage *coverage, struct kw_str sort_pattern);

/* Parks the client, and says no, until every proxy knows that the key may hold an envelope, or it
 * turns out that they cannot be told. */
bool kw_coverage_ready(struct kw_client *client, struct kw_str key);

/* Whether an envelope may be stored under the key now. */
bool kw_coverage_allows(struct kw_client *client, struct kw_str key);

/* An envelope was met under the key, so a pattern for it is listed if Redis has none. */
void kw_coverage_confirm(struct kw_worker *worker, uint32_t db, struct kw_str key);

/* Asks Redis whether it still lists the key's pattern: the waiter gets 0 if not. Restore it then.
 */
void kw_coverage_ask(struct kw_worker *worker, uint32_t db, struct kw_str key,
                     struct kw_waiter *waiter);
void kw_coverage_restore(struct kw_worker *worker, uint32_t db, struct kw_str key);

/* Whether any worker has ever had a pattern, in any db. */
bool kw_coverage_was_seen(void);

/* For the lease: takes in the registry's fields. Returns false if memory ran out. */
KW_MUST_CHECK bool kw_coverage_update(struct kw_lease *lease, struct kw_value fields);

/* Takes in the catalog's patterns, as bulk strings. */
void kw_coverage_take_catalog(struct kw_lease *lease, struct kw_str globs);

/* For the lease, once it has read the registry: adds what that lists and the catalog lacked a
 * moment before. merge --all empties the catalog last, so nothing that it has removed comes back.
 */
void kw_coverage_mend_catalog(struct kw_lease *lease);

void kw_coverage_free(struct kw_lease *lease);

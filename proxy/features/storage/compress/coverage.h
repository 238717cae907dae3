/* The keys that may hold compressed values, on which commands that cannot see through an envelope
 * are guarded. Reads need none of this: see inflate.c.
 *
 * They are those under a compress rule, those that an envelope was lately met under, and those
 * under a pattern of the registry (proxy/features/storage/split/lease.h). Every pattern is listed
 * in db 0 as well as in its own db, so a proxy knows of it before a SWAPDB or MOVE brings the
 * values. */
#pragma once

#include "proxy/features/storage/split/lease.h"

struct kw_coverage;

/* The client's db's, or NULL if it has no such key. */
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

/* There is an envelope under the key. A pattern for it that Redis has lost is listed again. */
void kw_coverage_meet(struct kw_client *client, struct kw_str key);

/* The rest is for the lease. */

/* NULL if memory has run out. */
struct kw_coverage *kw_coverage_new(struct kw_lease *lease);
void kw_coverage_free(struct kw_coverage *coverage);

/* Takes in the registry's fields. Returns false if memory ran out. */
KW_MUST_CHECK bool kw_coverage_update(struct kw_lease *lease, struct kw_value fields);

bool kw_coverage_has_patterns(const struct kw_lease *lease);

/* Whether any key of the db is covered. */
bool kw_coverage_matters(const struct kw_lease *lease);

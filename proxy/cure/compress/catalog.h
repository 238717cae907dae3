/* Every pattern that any db's registry lists, kept where no flush, SWAPDB or eviction reaches: in
 * the names of empty function libraries. docs/big-keys.md describes them. */
#pragma once

#include "proxy/jobs/job.h"
#include "proxy/split/lease.h"

/* For the lease, just before it reads the registry on lease->lane. The answer is in by the time
 * that the registry's is. */
void kw_catalog_ask(struct kw_lease *lease);

/* False while Redis has no functions, or will not list them. */
bool kw_catalog_is_read(const struct kw_worker *worker);

void kw_catalog_add(struct kw_lease *lease, struct kw_str glob);

/* Whether Redis has refused this process a part of that, so that proxies may not know every db's
 * patterns. */
bool kw_catalog_is_incomplete(void);

/* The question, and the patterns in its answer as bulk strings. */
void kw_catalog_write_question(struct kw_buf *out);
void kw_catalog_read(struct kw_buf *globs, struct kw_str answer);

/* The last part of merge --all: empties the catalog. NULL if memory has run out. */
struct kw_job *kw_catalog_removal_new(struct kw_worker *control);

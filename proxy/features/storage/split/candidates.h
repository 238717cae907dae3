/* Finds the plain keys that have become big under `buckets = N`. Most keys under such a rule are
 * small, so only some of those that commands meet are measured, at a small share of their cost. */
#pragma once

#include "proxy/features/storage/split/state.h"

/* The request is a hash or set command on a key of such a rule. */
void kw_candidate_meet(struct kw_request *request);

void kw_candidates_free(struct kw_split *split);

#pragma once

#include "proxy/features/storage/split/state.h"

/* Holds the client of a SWAPDB, and says no, until every proxy would know the split keys of either
 * db in the other. */
bool kw_swap_ready(struct kw_client *client, const struct kw_call *call);

/* Commands that replace or delete a key that may be split. */
#pragma once

#include "proxy/features/storage/split/state.h"

/* Sends a call behind a look at each marker that it may end, so that their buckets can be freed.
 * The client's db has a lease. */
void kw_overwrite_run(struct kw_client *client, const struct kw_call *call, kw_send_fn *send,
                      struct kw_waiter *to);

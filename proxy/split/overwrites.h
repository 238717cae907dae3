/* Runs a write as it is, just after a read of each marker that it may end, so that the buckets can
 * be reclaimed at once. */
#pragma once

#include "proxy/split/lease.h"

void kw_overwrite_run(struct kw_client *client, const struct kw_call *call,
                      const struct kw_lease *lease, struct kw_waiter *to);

#pragma once

#include "proxy/features/storage/split/lease.h"
#include "proxy/features/storage/split/rights.h"
#include "proxy/shared/storage.h"

/* Sends a call behind a look at each marker that it may end, so that their buckets can be freed. */
void kw_overwrite_run(struct kw_client *client, const struct kw_call *call,
                      const struct kw_lease *lease, enum kw_rights rights, kw_send_fn *send,
                      struct kw_waiter *to);

/* SCAN and KEYS, without the proxy's own keys and with split keys' real types. */
#pragma once

#include "proxy/features/storage/split/state.h"

void kw_listing_run(struct kw_client *client, const struct kw_call *call, struct kw_waiter *to);

/* Takes hidden names out of a tracking invalidation, whether a push or a message, using `scratch`.
 * Any other frame is returned as it is; one with no name left comes back empty. */
struct kw_str kw_invalidation_visible(struct kw_str frame, struct kw_buf *scratch);

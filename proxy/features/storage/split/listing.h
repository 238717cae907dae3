/* SCAN, KEYS and RANDOMKEY, without the proxy's own keys and with split keys' real types. */
#pragma once

#include "proxy/features/storage/split/state.h"

enum kw_verdict kw_listing_run(struct kw_request *request);
void kw_random_key_run(struct kw_client *client, const struct kw_call *call, struct kw_waiter *to);

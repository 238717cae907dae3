/* RANDOMKEY, which never gives one of the proxy's own keys. */
#pragma once

#include "proxy/features/storage/split/state.h"

void kw_random_key_run(struct kw_client *client, const struct kw_call *call, struct kw_waiter *to);

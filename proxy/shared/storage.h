/* For a stage that sends a command to Redis itself, past the storage stage. */
#pragma once

#include "proxy/conn/clients/client.h"

typedef void kw_send_fn(struct kw_client *client, const struct kw_call *call, struct kw_waiter *to);

/* Has `send` put a call that replaces its keys to Redis, in any shape, now or later. What stored
 * forms keep under other names for those keys is then freed. */
void kw_storage_overwrite(struct kw_client *client, const struct kw_call *call, kw_send_fn *send,
                          struct kw_waiter *to);

/* Commands that take several trips to Redis. They go one at a time for each client, and its later
 * commands wait for them. `to` is never NULL. */
#pragma once

#include "proxy/features/storage/split/state.h"

/* For a login that may not run the script. The command goes as it is, so that Redis checks the
 * right to it, and if it meets a marker the script runs under the proxy's login. */
void kw_slow_path_as_plain(struct kw_client *client, const struct kw_call *call,
                           struct kw_waiter *to);

/* Reads a whole key by scanning it. `as_proxy` says that this is under the proxy's login. */
void kw_slow_path_in_pages(struct kw_client *client, const struct kw_call *call, bool as_proxy,
                           struct kw_waiter *to);

/* Whether the waiter is that of the client's slow path. */
bool kw_slow_path_owns(const struct kw_client *client, const struct kw_waiter *waiter);

/* Starts the client's next one, if its turn has come. */
void kw_slow_paths_advance(struct kw_client *client);

/* Routes a call to what is taken for a plain key. A split key's cursor starts its scan afresh. */
void kw_route_as_plain(struct kw_client *client, const struct kw_call *call, struct kw_waiter *to);

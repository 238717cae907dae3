/* One attempt to connect to Redis: resolve the name afresh, try each address, shake hands. */
#pragma once

#include "proxy/runtime/socket.h"

/* Gets a socket to take over, or NULL and static text that says why. */
typedef void kw_dial_fn(void *context, struct kw_socket *socket, const char *reason);

/* `done` is called later, once, unless the dial is cancelled. The address must outlive it. Returns
 * NULL if memory has run out. Each further `attempt` starts at another of the name's addresses. */
struct kw_dial *kw_dial_start(struct kw_worker *worker, const struct kw_address *address,
                              unsigned attempt, kw_dial_fn *done, void *context);

/* Takes NULL too. */
void kw_dial_cancel(struct kw_dial *dial);

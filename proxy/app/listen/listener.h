/* Accepts clients on the first worker, and hands them to all in turn. A second process with
 * the same backend may bind the same addresses, which is how an upgrade refuses no connection. */
#pragma once

#include "proxy/runtime/worker.h"

/* With `take`, opens the monitoring port, whose connections go to it, and otherwise the ports for
 * clients. Returns NULL after logging why. */
struct kw_listeners *kw_listeners_open(struct kw_worker *worker,
                                       void (*take)(struct kw_worker *worker, int fd));

/* Takes back the paths of unix sockets that a newer process has left. */
void kw_listeners_tick(struct kw_listeners *listeners);

/* Steers new connections to another process at the address, if there is one. */
void kw_listeners_hand_over(struct kw_listeners *listeners);

/* Accepts what is queued, then closes and frees them. */
void kw_listeners_close(struct kw_listeners *listeners);

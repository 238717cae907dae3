/* Stopping without costing anyone a reply:
 *
 *   hand the port over -> stop accepting -> serve on briefly -> close clients between commands
 *                      -> close links -> wait for broadcasts -> stop the loops
 */
#pragma once

#include "proxy/runtime/server.h"

enum kw_shutdown_phase {
    KW_SERVING,
    KW_HANDING_OVER,
    KW_LISTENERS_CLOSED,
    KW_DRAINING,
    KW_QUIET
};

struct kw_shutdown {
    struct kw_server *server;
    enum kw_shutdown_phase phase;
    bool broadcasting;
    uint64_t began_ms, deadline_ms;
    uv_signal_t signals[2];
    uv_timer_t timer;
    struct kw_broadcast broadcast;
    struct kw_message *stops; /* one for each worker */
};

/* Watches for SIGTERM and SIGINT on the control worker's loop. A second one ends the wait. */
void kw_shutdown_watch(struct kw_shutdown *shutdown);

/* Has the control worker do something for any worker. Jobs and reloads live there. */
#pragma once

#include "proxy/runtime/worker.h"

/* Put it first in a larger struct to carry more. One thread uses it at a time, so `work` may touch
 * whatever the origin leaves alone until `done`. */
struct kw_control_call {
    struct kw_worker *origin;
    void (*work)(struct kw_control_call *call, struct kw_worker *control);
    void (*done)(struct kw_control_call *call); /* on the origin */
    struct kw_str strings[2];                   /* for any use; each copy ends in a NUL */

    bool syncs_workers; /* `done` waits until every worker has what `work` has posted to it */
    uint64_t retry_us;  /* set by `work` to be run again after this long */

    /* The call's own. */
    struct kw_broadcast broadcast;
    struct kw_task retry;
};

/* Works on a copy of the `size` bytes at `call` and of its strings, which is freed after `done`. If
 * the proxy is stopping or out of memory, only `done` runs, perhaps before this returns. */
void kw_call_control(struct kw_control_call *call, size_t size);

/* What a feature adds to the proxy besides its stage (stage.h). Every member
 * may be NULL. The hooks run on each worker's own thread, the control worker's too. */
#pragma once

#include "proxy/pipeline/admin.h"
#include "proxy/pipeline/event.h"
#include "proxy/pipeline/report.h"
#include "proxy/pipeline/stage.h"
#include "proxy/runtime/worker.h"

struct kw_feature {
    int (*start)(struct kw_worker *worker); /* 0 or a negative errno */
    void (*tick)(struct kw_worker *worker); /* every KW_TICK_MS */

    /* worker->config is the new one; `old` is released afterwards. */
    void (*reconfigure)(struct kw_worker *worker, const struct kw_config *old);

    /* Frees the state, and closes libuv handles. By now every client is gone, every link is closed,
     * every waiter has been called and every broadcast is done. Also called if `start` failed. */
    void (*stop)(struct kw_worker *worker);

    void (*leave)(struct kw_client *client); /* frees its state for a client that has gone */
    void (*on_event)(const struct kw_event *event);

    const struct kw_admin_command *commands; /* up to a row with no name */
    const struct kw_section *sections;       /* likewise */
    kw_report_fn *explain;                   /* adds fields about report->key */
};

/* Up to a NULL, in the order of their INFO sections and EXPLAIN lines. */
extern const struct kw_feature *const kw_features[];

extern const struct kw_feature kw_core_feature, kw_reload_feature, kw_limits_feature,
    kw_hot_feature, kw_storage_feature, kw_jobs_feature, kw_bigkeys_feature, kw_stats_feature,
    kw_http_feature, kw_webhook_feature;

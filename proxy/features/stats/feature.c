#include "proxy/pipeline/feature.h"
#include "proxy/app/http/http.h"
#include "proxy/features/stats/breaches.h"
#include "proxy/features/stats/reports.h"
#include "proxy/runtime/server.h"

#include <errno.h>
#include <systemd/sd-daemon.h>

enum {
    RECENT_TICKS = 5 * KW_TICKS_A_SECOND
};

static int start(struct kw_worker *worker)
{
    struct kw_stats *ops = worker->stats = calloc(1, sizeof *ops);
    if (!ops)
        return -ENOMEM;
    ops->rated_ms = ops->traffic_since_ms = kw_now_ms(worker);
    kw_sampling_start(worker);
    return worker->control && worker->config->proxy.metrics.count ? kw_http_start(worker) : 0;
}

static void update_rates(struct kw_worker *worker)
{
    static const enum kw_metric rates[][2] = {{KW_METRIC_commands, KW_METRIC_commands_per_second},
                                              {KW_METRIC_refused, KW_METRIC_refused_per_second},
                                              {KW_METRIC_observed, KW_METRIC_observed_per_second}};
    struct kw_stats *ops = worker->stats;
    _Static_assert(KW_COUNT(rates) == KW_COUNT(ops->rated), "one for each rate");
    uint64_t elapsed = KW_MAX(kw_now_ms(worker) - ops->rated_ms, (uint64_t)1);
    for (size_t i = 0; i < KW_COUNT(rates); i++) {
        uint64_t count = worker->metrics[rates[i][0]];
        worker->metrics[rates[i][1]] = ((count - ops->rated[i]) * 1000 + elapsed / 2) / elapsed;
        ops->rated[i] = count;
    }
    ops->rated_ms = kw_now_ms(worker);
}

/* The control worker's loop turns only once every listener is open. */
static void tell_systemd(struct kw_worker *control)
{
    struct kw_stats *ops = control->stats;
    if (!ops->said_ready)
        sd_notify(0, "READY=1");
    if (!ops->said_stopping && control->server->leaving)
        sd_notify(0, "STOPPING=1");
    ops->said_ready = true;
    ops->said_stopping = control->server->leaving;
}

static void tick(struct kw_worker *worker)
{
    struct kw_stats *ops = worker->stats;
    if (worker->ticks % KW_TICKS_A_SECOND == 0)
        update_rates(worker);
    if (worker->ticks % RECENT_TICKS == 0) {
        ops->less_recent = ops->timings.recent;
        ops->timings.recent = (struct kw_histogram){0};
    }
    kw_sampling_tick(worker);
    if (worker->control)
        tell_systemd(worker);
    if (ops->http)
        kw_http_tick(ops->http);
}

static void reconfigure(struct kw_worker *worker, KW_UNUSED const struct kw_config *old)
{
    kw_sampling_configure(worker);
}

static void stop(struct kw_worker *worker)
{
    struct kw_stats *ops = worker->stats;
    if (!ops)
        return;
    if (ops->http)
        kw_http_stop(ops->http);
    if (worker->control)
        kw_breaches_stop();
    kw_traffic_clear(&ops->traffic);
    free(ops);
    worker->stats = NULL;
}

const struct kw_feature kw_stats_feature = {
    .start = start,
    .tick = tick,
    .reconfigure = reconfigure,
    .stop = stop,
    .commands =
        (const struct kw_admin_command[]){
            {"TRAFFIC", "[RESET]", "Show traffic by key pattern, or start counting it anew.", 0, 1,
             kw_traffic_command},
            {0}},
    .sections = (const struct kw_section[]){{"traffic", "Traffic", kw_traffic_info}, {0}},
};

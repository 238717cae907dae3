/* The stats feature: each worker's rates, timings and traffic by key pattern. */
#include "proxy/pipeline/feature.h"

#include "proxy/features/stats/state.h"
#include "proxy/runtime/server.h"

#include <errno.h>
#include <systemd/sd-daemon.h>

enum {
    RECENT_TICKS = 5 * KW_TICKS_A_SECOND
};

static int start(struct kw_worker *worker)
{
    struct kw_stats *stats = worker->stats = calloc(1, sizeof *stats);
    if (!stats)
        return -ENOMEM;
    stats->rated_ms = stats->traffic_since_ms = kw_now_ms(worker);
    kw_sampling_start(worker);
    return 0;
}

static void update_rates(struct kw_worker *worker)
{
    static const enum kw_metric rates[][2] = {{KW_METRIC_commands, KW_METRIC_commands_per_second},
                                              {KW_METRIC_refused, KW_METRIC_refused_per_second},
                                              {KW_METRIC_observed, KW_METRIC_observed_per_second}};
    struct kw_stats *stats = worker->stats;
    _Static_assert(KW_COUNT(rates) == KW_COUNT(stats->rated), "one for each rate");
    uint64_t elapsed = KW_MAX(kw_now_ms(worker) - stats->rated_ms, (uint64_t)1);
    for (size_t i = 0; i < KW_COUNT(rates); i++) {
        uint64_t count = worker->metrics[rates[i][0]];
        worker->metrics[rates[i][1]] = ((count - stats->rated[i]) * 1000 + elapsed / 2) / elapsed;
        stats->rated[i] = count;
    }
    stats->rated_ms = kw_now_ms(worker);
}

/* The control worker's loop turns only once every listener is open. */
static void tell_systemd(struct kw_worker *control)
{
    struct kw_stats *stats = control->stats;
    if (!stats->said_ready)
        sd_notify(0, "READY=1");
    if (!stats->said_stopping && control->server->leaving)
        sd_notify(0, "STOPPING=1");
    stats->said_ready = true;
    stats->said_stopping = control->server->leaving;
}

static void tick(struct kw_worker *worker)
{
    struct kw_stats *stats = worker->stats;
    if (worker->ticks % KW_TICKS_A_SECOND == 0)
        update_rates(worker);
    if (worker->ticks % RECENT_TICKS == 0) {
        stats->less_recent = stats->timings.recent;
        stats->timings.recent = (struct kw_histogram){0};
    }
    kw_sampling_tick(worker);
    if (worker->control)
        tell_systemd(worker);
}

static void stop(struct kw_worker *worker)
{
    struct kw_stats *stats = worker->stats;
    if (!stats)
        return;
    if (worker->control)
        kw_breaches_stop();
    kw_traffic_clear(&stats->traffic);
    free(stats);
    worker->stats = NULL;
}

const struct kw_feature kw_stats_feature = {
    .start = start,
    .tick = tick,
    .reconfigure = kw_sampling_configure,
    .stop = stop,
    .on_event = kw_breaches_on_event,
    .commands =
        (const struct kw_admin_command[]){
            {"TRAFFIC", "[RESET]", "Show traffic by key pattern, or start counting it anew.", 0, 1,
             kw_traffic_command},
            {0}},
    .sections =
        (const struct kw_section[]){{"traffic", "Traffic", kw_traffic_info, KW_ON_EVERY_WORKER},
                                    {0}},
};

#include "proxy/pipeline/feature.h"
#include "proxy/runtime/metrics.h"
#include "proxy/runtime/waiter.h"

const struct kw_metric_info kw_metrics[KW_METRIC_COUNT] = {
#define METRIC(section, name, kind, help) {#section, #name, help, kind},
#include "proxy/runtime/metrics.def"
#undef METRIC
};

const struct kw_feature *const kw_features[] = {
    &kw_core_feature,
    &kw_reload_feature,
    &kw_limits_feature,
    &kw_hot_feature,
    &kw_storage_feature,
    &kw_jobs_feature,
    &kw_bigkeys_feature,
    &kw_stats_feature,
    &kw_http_feature,
    &kw_webhook_feature,
    NULL,
};

static void ignore(KW_UNUSED struct kw_waiter *waiter, KW_UNUSED struct kw_str reply)
{
}

struct kw_waiter kw_ignore = {ignore};

#include "proxy/core/feature.h"
#include "proxy/core/metrics.h"
#include "proxy/core/waiter.h"

const struct kw_metric_info kw_metrics[KW_METRIC_COUNT] = {
#define METRIC(section, name, kind, help) {#section, #name, help, kind},
#include "proxy/core/all_metrics.def"
#undef METRIC
};

const struct kw_feature *const kw_features[] = {
    &kw_core_feature, &kw_reload_feature, &kw_admission_feature,
    &kw_hot_feature,  &kw_split_feature,  &kw_jobs_feature,
    &kw_cure_feature, &kw_ops_feature,    NULL,
};

static void ignore(KW_UNUSED struct kw_waiter *waiter, KW_UNUSED struct kw_str reply)
{
}

struct kw_waiter kw_ignore = {ignore};

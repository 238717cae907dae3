/* The one table of metrics. Each worker counts in its own array; a report adds them up. */
#pragma once

#include "protocol/str.h"

enum kw_metric_kind {
    KW_COUNTER,
    KW_GAUGE
};

enum kw_metric {
#define METRIC(section, name, kind, help) KW_METRIC_##name,
#include "proxy/runtime/metrics.def"
#undef METRIC
    KW_METRIC_COUNT
};

struct kw_metric_info {
    const char *section, *name, *help;
    enum kw_metric_kind kind;
};

extern const struct kw_metric_info kw_metrics[KW_METRIC_COUNT];

/* KW_METRIC(worker, commands)++ */
#define KW_METRIC(worker, name) ((worker)->metrics[KW_METRIC_##name])

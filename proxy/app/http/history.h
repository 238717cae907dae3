/* The last minutes, a point a second, so that the status page opens with its charts drawn. */
#pragma once

#include "proxy/pipeline/report.h"

#include <jansson.h>

enum {
    KW_HISTORY_POINTS = 300,
    KW_HISTORY_SERIES = 12
};

/* Zero it first. */
struct kw_charts {
    uint64_t count;
    uint64_t points[KW_HISTORY_POINTS][KW_HISTORY_SERIES];
};

void kw_charts_add(struct kw_charts *charts, const struct kw_report *report);

/* An array for each series, oldest first. */
json_t *kw_charts_json(const struct kw_charts *charts);

/* The last minutes, a point a second, so that the status page opens with its charts drawn. */
#pragma once

#include "proxy/app/http/status_json.h"

enum {
    KW_HISTORY_POINTS = 300,
    KW_HISTORY_SERIES = 12
};

/* Zero it first. */
struct kw_recent_past {
    uint64_t count;
    uint64_t points[KW_HISTORY_POINTS][KW_HISTORY_SERIES];
};

void kw_recent_past_add(struct kw_recent_past *past, const json_t *status);

/* An array for each series, oldest first. */
json_t *kw_recent_past_json(const struct kw_recent_past *past);

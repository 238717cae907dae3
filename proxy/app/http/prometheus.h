/* Prometheus's text format. No label holds a key or a client, so the number of series depends only
 * on the policy and the nodes. */
#pragma once

#include "proxy/app/http/status_json.h"
#include "proxy/features/stats/state.h"

void kw_prometheus_add_status(struct kw_buf *out, const json_t *status);
void kw_prometheus_add_timings(struct kw_buf *out, const struct kw_timings *timings);

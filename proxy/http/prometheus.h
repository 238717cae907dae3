/* Prometheus's text format. No label holds a key or a client, so the number of series depends only
 * on the policy and the nodes. */
#pragma once

#include "proxy/ops/state.h"
#include "proxy/ops/status.h"

void kw_prometheus_add_status(struct kw_buf *out, const json_t *status);
void kw_prometheus_add_timings(struct kw_buf *out, const struct kw_timings *timings);

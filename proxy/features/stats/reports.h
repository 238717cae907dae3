/* Traffic and latency, gathered from every worker. */
#pragma once

#include "proxy/features/stats/state.h"
#include "proxy/pipeline/admin.h"
#include "proxy/pipeline/report.h"

/* The timings are borrowed, and NULL if memory ran out. */
typedef void kw_timings_fn(void *context, const struct kw_timings *timings);
void kw_timings_gather(struct kw_worker *worker, kw_timings_fn *done, void *context);

kw_report_fn kw_traffic_info;

void kw_traffic_command(struct kw_admin_request *request);

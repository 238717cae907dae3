/* Traffic and latency, gathered from every worker. */
#pragma once

#include "proxy/features/stats/state.h"
#include "proxy/pipeline/admin.h"

void kw_traffic_info(struct kw_report *report, struct kw_worker *worker); /* on every worker */
void kw_traffic_command(struct kw_admin_request *request);

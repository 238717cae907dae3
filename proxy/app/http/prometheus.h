/* A report in Prometheus's text format. No label holds a key or a client, so the number of series
 * depends only on the policy and the nodes. */
#pragma once

#include "proxy/pipeline/report.h"

void kw_render_prometheus(struct kw_buf *out, const struct kw_report *report);

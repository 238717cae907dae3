/* A report in the forms that Redis clients read. Each fails `out` if the report lacked memory. */
#pragma once

#include "proxy/pipeline/report.h"

/* A map, or an array if all that the report holds is one list. */
void kw_render_resp(struct kw_buf *out, int resp, const struct kw_report *report);

/* Lines of `name:value`, with bytes escaped. A row is `name:a=1,b=2`. A list has a line for each of
 * its rows, `name0:`, `name1:`, and a row inside one of those follows it with the same number. */
void kw_render_info(struct kw_buf *out, const struct kw_report *report);

/* EXPLAIN's reply: a map of report->key, and then of the name and value of each such line. */
void kw_render_explanation(struct kw_buf *out, int resp, const struct kw_report *report);

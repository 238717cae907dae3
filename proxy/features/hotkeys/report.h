/* What operators see of hot keys. */
#pragma once

#include "proxy/features/hotkeys/hot.h"
#include "proxy/pipeline/admin.h"
#include "proxy/pipeline/report.h"

void kw_hotkeys_run(struct kw_admin_request *request);
void kw_nodeload_run(struct kw_admin_request *request);
void kw_hotkeys_info(struct kw_report *report, struct kw_worker *worker);
void kw_hotkeys_explain(struct kw_report *report);

/* Under the lock: a line for each of the last `begun` periods, at a bounded rate. */
void kw_hot_news(struct kw_worker *worker, uint32_t begun, struct kw_buf *lines);
void kw_hot_log(struct kw_str lines);

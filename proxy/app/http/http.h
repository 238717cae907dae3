/* The monitoring port. It is read-only, and runs on the control worker, which has no clients. */
#pragma once

#include "proxy/runtime/worker.h"

struct kw_http;

/* Sets control->ops->http. Returns 0 or a negative errno. */
KW_MUST_CHECK int kw_http_start(struct kw_worker *control);

void kw_http_tick(struct kw_http *http);
void kw_http_stop(struct kw_http *http);

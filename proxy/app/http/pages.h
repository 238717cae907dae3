/* What each path of the monitoring port answers. */
#pragma once

#include "proxy/app/http/history.h"
#include "proxy/runtime/worker.h"

struct kw_site {
    struct kw_worker *control;
    struct kw_charts charts;
    bool recording;
};

struct kw_page {
    struct kw_site *site;
    void (*written)(struct kw_page *page);
    unsigned status;
    const char *type;
    struct kw_buf body;
};

struct kw_http_request {
    const char *method, *path;
    const char *host; /* may be NULL */
    bool local;       /* it comes from loopback or a unix socket */
};

/* Fills in the page and calls `written`, now or later. */
void kw_page_write(struct kw_page *page, const struct kw_http_request *request);

void kw_site_tick(struct kw_site *site);

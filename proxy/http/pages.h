/* What each path of the monitoring port answers. */
#pragma once

#include "proxy/core/worker.h"
#include "proxy/http/history.h"

struct kw_site {
    struct kw_worker *control;
    struct kw_recent_past past;
    bool recording;
};

struct kw_page {
    struct kw_site *site;
    void (*written)(struct kw_page *page);
    unsigned status;
    const char *type;
    struct kw_buf body;
};

/* Fills in the page and calls `written`, now or later. `host` may be NULL. */
void kw_page_write(struct kw_page *page, const char *method, const char *path, const char *host);

void kw_site_tick(struct kw_site *site);

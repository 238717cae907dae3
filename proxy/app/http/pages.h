/* What each path of the monitoring port answers. */
#pragma once

#include "conf/json.h"
#include "proxy/pipeline/report.h"
#include "proxy/runtime/worker.h"

enum {
    KW_HISTORY_POINTS = 300,
    KW_HISTORY_SERIES = 12
};

/* The last minutes, a point a second, so that the status page opens with its charts drawn. */
struct kw_charts {
    uint64_t count;
    uint64_t points[KW_HISTORY_POINTS][KW_HISTORY_SERIES];
};

void kw_charts_add(struct kw_charts *charts, const struct kw_report *report);

/* An array for each series, oldest first. */
json_t *kw_charts_json(const struct kw_charts *charts);

struct kw_site {
    struct kw_worker *control;
    struct kw_charts charts;
    bool recording;
};

struct kw_page {
    struct kw_site *site;
    struct MHD_Connection *connection; /* suspended while the page is being written */
    void (*written)(struct kw_page *page);
    unsigned status;
    const char *type;
    struct kw_buf body;
};

/* Fills in the page and calls `written`, now or later. `host` may be NULL, and a `local` request
 * comes from loopback or a unix socket. */
void kw_page_write(struct kw_page *page, const char *method, const char *path, const char *host,
                   bool local);

void kw_site_tick(struct kw_site *site);

/* No label holds a key or a client, so the number of series depends only on the policy and the
 * nodes. */
void kw_render_prometheus(struct kw_buf *out, const struct kw_report *report);

/* The paths of the monitoring port, and who may read them. */
#include "proxy/app/http/pages.h"

#include "proxy/app/http/status_json.h"
#include "proxy/conn/links/backend.h"
#include "proxy/conn/links/pool.h"
#include "proxy/pipeline/feature.h"
#include "proxy/runtime/server.h"

#include <microhttpd.h>

extern const struct kw_str kw_status_html;

static void finish(struct kw_page *page, unsigned status, struct kw_str text)
{
    page->status = status;
    kw_buf_add(&page->body, text);
    page->written(page);
}

static int add_json(const char *bytes, size_t len, void *body)
{
    kw_buf_add(body, (struct kw_str){bytes, len});
    return 0;
}

/* NULL if the proxy can serve. Without a login of its own it cannot watch Redis, and takes the one
 * refusal that it got for a sign of life. */
static const char *why_not_ready(const struct kw_worker *control)
{
    if (control->server->leaving)
        return "draining";
    if (control->backend->own_login->refused)
        return NULL;
    for (const struct kw_node *node = NULL; (node = kw_backend_next_primary(control, node));)
        if (control->backend->greeted && !node->down)
            return NULL;
    return "Redis cannot be reached";
}

static void write_page(void *page, KW_UNUSED struct kw_report *report)
{
    finish(page, MHD_HTTP_OK, kw_status_html);
}

static void write_status(void *context, struct kw_report *report)
{
    struct kw_page *page = context;
    const char *trouble = why_not_ready(page->site->control);
    KW_SCOPED_JSON(status) = kw_render_json(report);
    json_object_set_new(status, "readiness", json_string(trouble ? trouble : "ready"));
    json_object_set_new(status, "history", kw_charts_json(&page->site->charts));
    if (report->arena.failed ||
        json_dump_callback(status, add_json, &page->body, JSON_COMPACT | JSON_REAL_PRECISION(12)))
        page->body.failed = true;
    finish(page, MHD_HTTP_OK, KW_STR(""));
}

static void write_metrics(void *context, struct kw_report *report)
{
    struct kw_page *page = context;
    kw_report_count(report, "ready", !why_not_ready(page->site->control));
    kw_render_prometheus(&page->body, report);
    finish(page, MHD_HTTP_OK, KW_STR(""));
}

/* Every worker has had a part in the report, so one that hangs holds up the answer. */
static void write_health(void *page, KW_UNUSED struct kw_report *report)
{
    finish(page, MHD_HTTP_OK, KW_STR("ok\n"));
}

static void write_readiness(void *context, KW_UNUSED struct kw_report *report)
{
    struct kw_page *page = context;
    const char *trouble = why_not_ready(page->site->control);
    kw_buf_printf(&page->body, "%s", trouble ? trouble : "ready");
    finish(page, trouble ? MHD_HTTP_SERVICE_UNAVAILABLE : MHD_HTTP_OK, KW_STR("\n"));
}

static bool is_loopback(const char *host)
{
    return host &&
           (!strncmp(host, "127.", 4) || !strcmp(host, "::1") || !strcmp(host, "localhost"));
}

/* A web page elsewhere can point its own name at 127.0.0.1, and so read what only loopback may.
 * Its requests still carry that name. */
static bool is_foreign(const struct kw_proxy_config *config, const char *host)
{
    struct kw_str rest = kw_str_of(host ? host : ""), name = kw_str_cut(&rest, ':');
    bool foreign = strspn(name.ptr, "0123456789.") < name.len && *name.ptr != '[' &&
                   !kw_str_is(name, "localhost");
    for (size_t i = 0; i < config->metrics.count && !config->protected_mode; i++)
        foreign &= is_loopback(config->metrics.items[i].host);
    return foreign;
}

#define PLAIN_TEXT "text/plain; charset=utf-8"

static const struct route {
    const char *path, *type;
    kw_report_done_fn *write;
    bool needs_report, names_keys;
} routes[] = {
    {"/", "text/html; charset=utf-8", write_page, .names_keys = true},
    {"/status.json", "application/json", write_status, .needs_report = true, .names_keys = true},
    {"/metrics", "text/plain; version=0.0.4; charset=utf-8", write_metrics, .needs_report = true},
    {"/healthz", PLAIN_TEXT, write_health, .needs_report = true},
    {"/readyz", PLAIN_TEXT, .write = write_readiness},
};

void kw_page_write(struct kw_page *page, const char *method, const char *path, const char *host,
                   bool local)
{
    const struct kw_proxy_config *config = &page->site->control->config->proxy;
    const struct route *route = NULL;
    for (size_t i = 0; i < KW_COUNT(routes); i++)
        if (!strcmp(path, routes[i].path))
            route = &routes[i];
    page->type = PLAIN_TEXT;
    if (strcmp(method, "GET") != 0 && strcmp(method, "HEAD") != 0) {
        finish(page, MHD_HTTP_METHOD_NOT_ALLOWED, KW_STR("This port is read-only.\n"));
    } else if (!route) {
        finish(page, MHD_HTTP_NOT_FOUND,
               KW_STR("Try /, /status.json, /metrics, /healthz or /readyz.\n"));
    } else if (route->names_keys && !local && config->protected_mode) {
        finish(page, MHD_HTTP_FORBIDDEN,
               KW_STR("This page names keys and clients and has no login, so only loopback gets "
                      "it. Use a "
                      "tunnel, or set protected-mode = no under [proxy].\n"));
    } else if (route->names_keys && is_foreign(config, host)) {
        finish(page, MHD_HTTP_FORBIDDEN,
               KW_STR("Over loopback, ask for this page by IP address or as localhost.\n"));
    } else {
        page->type = route->type;
        if (route->needs_report)
            kw_report_info(page->site->control, NULL, 0, route->write, page);
        else
            route->write(page, NULL);
    }
}

static void record(void *context, struct kw_report *report)
{
    struct kw_site *site = context;
    kw_charts_add(&site->charts, report);
    site->recording = false;
}

/* A node's state is only known while there is a link to it. These carry no commands. */
static void keep_links(struct kw_worker *control)
{
    struct kw_pool *pool = kw_pool_of_proxy(control, 0, 2);
    if (!pool || pool->login->refused || !control->backend->greeted)
        return;
    for (struct kw_node *node = NULL; (node = kw_backend_next_primary(control, node));)
        kw_pool_link(pool, node, KW_GROUP_COMMON);
}

void kw_site_tick(struct kw_site *site)
{
    struct kw_worker *control = site->control;
    if (control->ticks % KW_TICKS_A_SECOND)
        return;
    keep_links(control);
    if (!site->recording) {
        site->recording = true;
        kw_report_info(control, NULL, 0, record, site);
    }
}

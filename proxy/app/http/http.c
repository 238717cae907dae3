/* The monitoring port. It is read-only, and drives libmicrohttpd from the loop of the control
 * worker, which has no clients. */
#include "proxy/app/http/pages.h"
#include "proxy/app/listen/listener.h"
#include "proxy/pipeline/feature.h"
#include "proxy/runtime/address.h"
#include "proxy/runtime/server.h"

#include <errno.h>
#include <microhttpd.h>
#include <unistd.h>

enum {
    MOST_CONNECTIONS = 256,
    IDLE_SECONDS = 10
};

struct kw_http {
    struct kw_site site;
    struct kw_listeners *listeners;
    struct MHD_Daemon *daemon;
    uv_poll_t poll;
    struct kw_task run;
    bool handed_over;
};

static void run(struct kw_task *task)
{
    struct kw_http *http = KW_CONTAINER(task, struct kw_http, run);
    MHD_UNSIGNED_LONG_LONG wait_ms;
    MHD_run(http->daemon);
    if (MHD_get_timeout(http->daemon, &wait_ms) == MHD_YES)
        kw_task_after(http->site.control, task, wait_ms * 1000 + 1);
}

static void on_readable(uv_poll_t *poll, KW_UNUSED int status, KW_UNUSED int events)
{
    struct kw_http *http = KW_CONTAINER(poll, struct kw_http, poll);
    kw_task_defer(http->site.control, &http->run);
}

static void on_page_written(struct kw_page *page)
{
    struct kw_http *http = KW_CONTAINER(page->site, struct kw_http, site);
    MHD_resume_connection(page->connection);
    kw_task_defer(http->site.control, &http->run);
}

static enum MHD_Result respond(struct MHD_Connection *connection, const struct kw_page *page)
{
    const char *const headers[][2] = {
        {MHD_HTTP_HEADER_CONTENT_TYPE, page->type},
        {MHD_HTTP_HEADER_CACHE_CONTROL, "no-store"},
        {MHD_HTTP_HEADER_ALLOW, "GET, HEAD"},
        {"X-Content-Type-Options", "nosniff"},
        {"Content-Security-Policy",
         "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; "
         "img-src data:; connect-src 'self'"}};
    struct kw_str body = page->body.failed ? KW_STR("out of memory\n") : kw_buf_str(&page->body);
    struct MHD_Response *response =
        MHD_create_response_from_buffer(body.len, (void *)body.ptr, MHD_RESPMEM_MUST_COPY);
    if (!response)
        return MHD_NO;
    for (size_t i = 0; i < KW_COUNT(headers); i++)
        MHD_add_response_header(response, headers[i][0], headers[i][1]);
    enum MHD_Result queued = MHD_queue_response(
        connection, page->body.failed ? MHD_HTTP_INTERNAL_SERVER_ERROR : page->status, response);
    MHD_destroy_response(response);
    return queued;
}

static bool is_local(struct MHD_Connection *connection)
{
    int fd = MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    struct sockaddr_storage peer;
    return !getpeername(fd, (struct sockaddr *)&peer, &(socklen_t){sizeof peer}) &&
           kw_address_is_local(&peer);
}

static enum MHD_Result on_request(void *context, struct MHD_Connection *connection,
                                  const char *path, const char *method,
                                  KW_UNUSED const char *version, KW_UNUSED const char *upload,
                                  size_t *upload_size, void **state)
{
    struct kw_http *http = context;
    struct kw_page *pending = *state;
    if (!pending) {
        *state = calloc(1, sizeof *pending);
        return *state ? MHD_YES : MHD_NO;
    }
    if (*upload_size) {
        *upload_size = 0;
        return MHD_YES;
    }
    if (pending->connection)
        return respond(connection, pending);
    *pending = (struct kw_page){&http->site, connection, .written = on_page_written};
    MHD_suspend_connection(connection);
    const char *host =
        MHD_lookup_connection_value(connection, MHD_HEADER_KIND, MHD_HTTP_HEADER_HOST);
    kw_page_write(pending, method, path, host, is_local(connection));
    return MHD_YES;
}

static void on_request_ended(KW_UNUSED void *context, KW_UNUSED struct MHD_Connection *connection,
                             void **state, KW_UNUSED enum MHD_RequestTerminationCode how)
{
    struct kw_page *pending = *state;
    if (pending)
        kw_buf_free(&pending->body);
    free(pending);
}

static void on_connection(struct kw_worker *control, int fd)
{
    struct kw_http *http = control->http;
    struct sockaddr_storage peer;
    socklen_t len = sizeof peer;
    if (control->stopping || getpeername(fd, (struct sockaddr *)&peer, &len)) {
        close(fd);
        return;
    }
    /* It closes the socket if it cannot take it. */
    MHD_add_connection(http->daemon, fd, (struct sockaddr *)&peer, len);
    kw_task_defer(control, &http->run);
}

static int start(struct kw_worker *worker)
{
    if (!worker->control || !worker->config->proxy.metrics.count)
        return 0;
    struct kw_http *http = calloc(1, sizeof *http);
    if (!http)
        return -ENOMEM;
    http->site.control = worker;
    http->run.run = run;
    http->daemon = MHD_start_daemon(
        MHD_USE_EPOLL | MHD_USE_NO_LISTEN_SOCKET | MHD_ALLOW_SUSPEND_RESUME, 0, NULL, NULL,
        on_request, http, MHD_OPTION_NOTIFY_COMPLETED, on_request_ended, NULL,
        MHD_OPTION_CONNECTION_LIMIT, (unsigned)MOST_CONNECTIONS, MHD_OPTION_CONNECTION_TIMEOUT,
        (unsigned)IDLE_SECONDS, MHD_OPTION_END);
    int status = -EMFILE;
    if (http->daemon)
        status =
            uv_poll_init(&worker->loop, &http->poll,
                         MHD_get_daemon_info(http->daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd);
    if (status) {
        free(http);
        return status;
    }
    worker->http = http;
    uv_poll_start(&http->poll, UV_READABLE, on_readable);
    http->listeners = kw_listeners_open(worker, on_connection);
    return http->listeners ? 0 : -EADDRNOTAVAIL;
}

static void tick(struct kw_worker *worker)
{
    struct kw_http *http = worker->http;
    if (!http)
        return;
    if (worker->server->leaving && !http->handed_over)
        kw_listeners_hand_over(http->listeners);
    else if (!worker->server->leaving)
        kw_listeners_tick(http->listeners);
    http->handed_over = worker->server->leaving;
    kw_site_tick(&http->site);
}

static void free_http(uv_handle_t *poll)
{
    struct kw_http *http = KW_CONTAINER(poll, struct kw_http, poll);
    MHD_stop_daemon(http->daemon);
    free(http);
}

static void stop(struct kw_worker *worker)
{
    struct kw_http *http = worker->http;
    if (!http)
        return;
    worker->http = NULL;
    if (http->listeners)
        kw_listeners_close(http->listeners);
    kw_task_cancel(&http->run);
    uv_close((uv_handle_t *)&http->poll, free_http);
}

const struct kw_feature kw_http_feature = {.start = start, .tick = tick, .stop = stop};

#include "proxy/app/server.h"

#include "proxy/app/listen/listener.h"
#include "proxy/runtime/log.h"

#include <sys/resource.h>

static void prepare_process(void)
{
    signal(SIGPIPE, SIG_IGN);
    signal(SIGHUP, SIG_IGN);
    struct rlimit files;
    if (!getrlimit(RLIMIT_NOFILE, &files)) {
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }
}

static bool set_up(struct kw_server *server, struct kw_config *config)
{
    for (unsigned i = 0; i <= server->threads; i++)
        if (!(server->workers[i] = kw_worker_new(server, config, i)))
            return false;
    server->control = server->workers[server->threads];
    server->started_ms = kw_now_ms(server->control);

    KW_SCOPED_BUF(problems);
    if (!kw_server_load_certificates(server, &problems)) {
        kw_log(KW_LOG_ERROR, "%.*s", (int)kw_buf_len(&problems), kw_buf_str(&problems).ptr);
        return false;
    }
    for (unsigned i = 0; i <= server->threads; i++) {
        int status = kw_worker_start(server->workers[i]);
        if (status) {
            kw_log(KW_LOG_ERROR, "cannot start: %s", uv_strerror(status));
            return false;
        }
    }
    server->listeners = kw_listeners_open(server->workers[0], NULL);
    return server->listeners;
}

static void run_loop(void *worker)
{
    uv_run(&((struct kw_worker *)worker)->loop, UV_RUN_DEFAULT);
}

int kw_server_run(struct kw_config *config)
{
    /* Static, because a failed start leaves the rest to the end of the process. */
    static struct kw_worker *workers[KW_MOST_WORKERS];
    static struct kw_server server = {.workers = workers};

    server.threads = config->proxy.threads;
    kw_log_configure(&config->proxy);
    prepare_process();
    bool ready = set_up(&server, config);
    kw_config_unref(config);
    if (!ready)
        return EXIT_FAILURE;
    kw_shutdown_watch(&server);
    for (unsigned i = 0; i < server.threads; i++) {
        int status = uv_thread_create(&workers[i]->thread, run_loop, workers[i]);
        if (status) {
            kw_log(KW_LOG_ERROR, "cannot start a thread: %s", uv_strerror(status));
            _Exit(EXIT_FAILURE);
        }
    }
    kw_log(KW_LOG_INFO, "keyweir " KW_VERSION " is ready to accept connections, with %u thread%s",
           server.threads, server.threads == 1 ? "" : "s");
    run_loop(server.control);
    for (unsigned i = 0; i < server.threads; i++)
        uv_thread_join(&workers[i]->thread);
    for (unsigned i = 0; i <= server.threads; i++) {
        kw_worker_free(workers[i]);
        workers[i] = NULL;
    }
    kw_log(KW_LOG_INFO, "stopped");
    return EXIT_SUCCESS;
}

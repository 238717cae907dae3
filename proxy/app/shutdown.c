#include "proxy/app/shutdown.h"

#include "proxy/app/listen/listener.h"
#include "proxy/app/server.h"
#include "proxy/conn/clients/client.h"
#include "proxy/runtime/log.h"

enum {
    STEP_MS = 5,
    HAND_OVER_MS = 30, /* for handshakes that the kernel has already begun */
    GRACE_MS = 250     /* for a client that has just connected to get its first answer */
};

static void enter_phase(struct kw_broadcast *broadcast, struct kw_worker *worker)
{
    struct kw_shutdown *shutdown = KW_CONTAINER(broadcast, struct kw_shutdown, broadcast);
    struct kw_server *server = worker->server;
    if (worker->index == 0 && shutdown->phase == KW_HANDING_OVER)
        kw_listeners_hand_over(server->listeners);
    if (worker->index == 0 && shutdown->phase == KW_LISTENERS_CLOSED) {
        kw_listeners_close(server->listeners);
        server->listeners = NULL;
    }
    if (shutdown->phase == KW_DRAINING) {
        worker->draining = true;
        kw_clients_tick(worker);
    }
    if (shutdown->phase == KW_QUIET)
        kw_worker_quiet(worker);
}

static void phase_entered(struct kw_broadcast *broadcast)
{
    KW_CONTAINER(broadcast, struct kw_shutdown, broadcast)->broadcasting = false;
}

static void advance(struct kw_shutdown *shutdown, enum kw_shutdown_phase phase)
{
    shutdown->phase = phase;
    shutdown->broadcasting = true;
    shutdown->broadcast = (struct kw_broadcast){.visit = enter_phase, .done = phase_entered};
    kw_broadcast_start(&shutdown->broadcast, shutdown->server->control);
}

static void stop_worker(KW_UNUSED struct kw_message *message, struct kw_worker *worker)
{
    kw_worker_stop(worker);
}

static void stop_loops(struct kw_shutdown *shutdown)
{
    struct kw_server *server = shutdown->server;
    for (unsigned i = 0; i <= server->threads; i++) {
        shutdown->stops[i].deliver = stop_worker;
        kw_worker_post(server->workers[i], &shutdown->stops[i]);
    }
    uv_close((uv_handle_t *)&shutdown->timer, NULL);
    for (size_t i = 0; i < KW_COUNT(shutdown->signals); i++)
        uv_close((uv_handle_t *)&shutdown->signals[i], NULL);
}

static void step(uv_timer_t *timer)
{
    struct kw_shutdown *shutdown = timer->data;
    struct kw_server *server = shutdown->server;
    uint64_t now = kw_now_ms(server->control), clients = atomic_load(&server->client_count);
    if (shutdown->broadcasting)
        return;
    if (shutdown->phase == KW_QUIET) {
        if (!atomic_load(&server->broadcasts))
            stop_loops(shutdown);
    } else if (shutdown->phase == KW_HANDING_OVER) {
        if (now - shutdown->began_ms >= HAND_OVER_MS)
            advance(shutdown, KW_LISTENERS_CLOSED);
    } else if (!clients || now >= shutdown->deadline_ms) {
        if (clients)
            kw_log(KW_LOG_WARNING, "closing %llu clients that did not finish in time",
                   (unsigned long long)clients);
        advance(shutdown, KW_QUIET);
    } else if (shutdown->phase == KW_LISTENERS_CLOSED &&
               now - shutdown->began_ms >=
                   KW_MIN((uint64_t)GRACE_MS, (shutdown->deadline_ms - shutdown->began_ms) / 2)) {
        advance(shutdown, KW_DRAINING);
    }
}

static void on_signal(uv_signal_t *handle, int number)
{
    struct kw_shutdown *shutdown = handle->data;
    struct kw_worker *control = shutdown->server->control;
    if (shutdown->phase != KW_SERVING) {
        shutdown->deadline_ms = kw_now_ms(control);
        return;
    }
    kw_log(KW_LOG_INFO, "shutting down on %s", number == SIGTERM ? "SIGTERM" : "SIGINT");
    shutdown->server->leaving = true;
    shutdown->began_ms = kw_now_ms(control);
    shutdown->deadline_ms = shutdown->began_ms + control->config->proxy.shutdown_timeout;
    uv_timer_start(&shutdown->timer, step, STEP_MS, STEP_MS);
    advance(shutdown, KW_HANDING_OVER);
}

void kw_shutdown_watch(struct kw_shutdown *shutdown)
{
    static const int numbers[] = {SIGTERM, SIGINT};
    uv_loop_t *loop = &shutdown->server->control->loop;
    uv_timer_init(loop, &shutdown->timer);
    shutdown->timer.data = shutdown;
    for (size_t i = 0; i < KW_COUNT(numbers); i++) {
        uv_signal_init(loop, &shutdown->signals[i]);
        shutdown->signals[i].data = shutdown;
        uv_signal_start(&shutdown->signals[i], on_signal, numbers[i]);
    }
}

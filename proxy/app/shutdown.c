/* Stopping without costing anyone a reply:
 *
 *   hand the port over -> stop accepting -> serve on briefly -> close clients between commands
 *                      -> close links -> wait for broadcasts -> stop the loops
 */
#include "proxy/app/listen/listener.h"
#include "proxy/app/server.h"
#include "proxy/conn/clients/client.h"
#include "proxy/runtime/log.h"

enum {
    STEP_MS = 5,
    HAND_OVER_MS = 30, /* for handshakes that the kernel has already begun */
    GRACE_MS = 250     /* for a client that has just connected to get its first answer */
};

enum kw_shutdown_phase {
    KW_SERVING,
    KW_HANDING_OVER,
    KW_LISTENERS_CLOSED,
    KW_DRAINING,
    KW_QUIET
};

static struct {
    struct kw_server *server;
    enum kw_shutdown_phase phase;
    bool broadcasting;
    uint64_t began_ms, deadline_ms;
    uv_signal_t signals[2];
    uv_timer_t timer;
    struct kw_broadcast broadcast;
    struct kw_message stops[KW_MOST_WORKERS];
} state;

static void enter_phase(KW_UNUSED struct kw_broadcast *broadcast, struct kw_worker *worker)
{
    struct kw_server *server = worker->server;
    if (worker->index == 0 && state.phase == KW_HANDING_OVER)
        kw_listeners_hand_over(server->listeners);
    if (worker->index == 0 && state.phase == KW_LISTENERS_CLOSED) {
        kw_listeners_close(server->listeners);
        server->listeners = NULL;
    }
    if (state.phase == KW_DRAINING) {
        worker->draining = true;
        kw_clients_tick(worker);
    }
    if (state.phase == KW_QUIET)
        kw_worker_quiet(worker);
}

static void phase_entered(KW_UNUSED struct kw_broadcast *broadcast)
{
    state.broadcasting = false;
}

static void advance(enum kw_shutdown_phase phase)
{
    state.phase = phase;
    state.broadcasting = true;
    state.broadcast = (struct kw_broadcast){.visit = enter_phase, .done = phase_entered};
    kw_broadcast_start(&state.broadcast, state.server->control);
}

static void stop_worker(KW_UNUSED struct kw_message *message, struct kw_worker *worker)
{
    kw_worker_stop(worker);
}

static void stop_loops(void)
{
    struct kw_server *server = state.server;
    for (unsigned i = 0; i <= server->threads; i++) {
        state.stops[i].deliver = stop_worker;
        kw_worker_post(server->workers[i], &state.stops[i]);
    }
    uv_close((uv_handle_t *)&state.timer, NULL);
    for (size_t i = 0; i < KW_COUNT(state.signals); i++)
        uv_close((uv_handle_t *)&state.signals[i], NULL);
}

static void step(KW_UNUSED uv_timer_t *timer)
{
    struct kw_server *server = state.server;
    uint64_t now = kw_now_ms(server->control), clients = atomic_load(&server->client_count);
    if (state.broadcasting)
        return;
    if (state.phase == KW_QUIET) {
        if (!atomic_load(&server->broadcasts))
            stop_loops();
    } else if (state.phase == KW_HANDING_OVER) {
        if (now - state.began_ms >= HAND_OVER_MS)
            advance(KW_LISTENERS_CLOSED);
    } else if (!clients || now >= state.deadline_ms) {
        if (clients)
            kw_log(KW_LOG_WARNING, "closing %llu clients that did not finish in time",
                   (unsigned long long)clients);
        advance(KW_QUIET);
    } else if (state.phase == KW_LISTENERS_CLOSED &&
               now - state.began_ms >=
                   KW_MIN((uint64_t)GRACE_MS, (state.deadline_ms - state.began_ms) / 2)) {
        advance(KW_DRAINING);
    }
}

static void on_signal(KW_UNUSED uv_signal_t *handle, int number)
{
    struct kw_worker *control = state.server->control;
    if (state.phase != KW_SERVING) {
        state.deadline_ms = kw_now_ms(control);
        return;
    }
    kw_log(KW_LOG_INFO, "shutting down on %s", number == SIGTERM ? "SIGTERM" : "SIGINT");
    state.server->leaving = true;
    state.began_ms = kw_now_ms(control);
    state.deadline_ms = state.began_ms + control->config->proxy.shutdown_timeout;
    uv_timer_start(&state.timer, step, STEP_MS, STEP_MS);
    advance(KW_HANDING_OVER);
}

void kw_shutdown_watch(struct kw_server *server)
{
    state.server = server;
    static const int numbers[] = {SIGTERM, SIGINT};
    uv_loop_t *loop = &state.server->control->loop;
    uv_timer_init(loop, &state.timer);
    for (size_t i = 0; i < KW_COUNT(numbers); i++) {
        uv_signal_init(loop, &state.signals[i]);
        uv_signal_start(&state.signals[i], on_signal, numbers[i]);
    }
}

/* A worker's life: its loop, its ticks, and the start and end of what runs on it. */
#include "proxy/app/listen/listener.h"
#include "proxy/app/server.h"
#include "proxy/conn/clients/client.h"
#include "proxy/conn/links/backend.h"
#include "proxy/conn/links/batching.h"
#include "proxy/conn/links/link_life.h"
#include "proxy/conn/session/auth_check.h"
#include "proxy/conn/session/session.h"
#include "proxy/pipeline/feature.h"
#include "proxy/runtime/log.h"

#include <errno.h>
#include <malloc.h>
#include <openssl/ssl.h>
#include <utlist.h>

enum {
    CACHE_LINE = 128,
    KEPT_ARGUMENTS = 4096
};

static void finish_turn(struct kw_worker *worker)
{
    for (;;) {
        if (worker->deferred.first)
            kw_tasks_run(&worker->deferred);
        else if (worker->link_writes.first)
            kw_tasks_run(&worker->link_writes);
        else if (worker->client_writes.first)
            kw_tasks_run(&worker->client_writes);
        else if (worker->frees.first)
            kw_tasks_run(&worker->frees);
        else
            return;
    }
}

static void on_end_of_turn(uv_prepare_t *handle)
{
    struct kw_worker *worker = KW_CONTAINER(handle, struct kw_worker, end_of_turn);
    finish_turn(worker);
    kw_batch_sleep(worker);
}

static void on_tick(uv_timer_t *timer)
{
    struct kw_worker *worker = KW_CONTAINER(timer, struct kw_worker, tick);
    bool sweep = ++worker->ticks % KW_TICKS_A_SECOND == 0;
    kw_backend_tick(worker);
    kw_auth_check_tick(worker);
    if (worker->index == 0 && !worker->server->leaving && worker->server->listeners)
        kw_listeners_tick(worker->server->listeners);
    if (sweep || worker->draining)
        kw_clients_tick(worker);
    if (sweep) {
        kw_pools_sweep(worker, false);
        kw_buf_clear(&worker->backend->noticed);
        kw_buf_trim(&worker->backend->noticed, 0);
        if (worker->control)
            malloc_trim(0); /* or a burst's memory would stay with the process */
        if (worker->arguments.capacity > KEPT_ARGUMENTS)
            kw_arguments_free(&worker->arguments);
    }
    for (const struct kw_feature *const *feature = kw_features; *feature; feature++)
        if ((*feature)->tick)
            (*feature)->tick(worker);
}

static void on_wakeup(uv_async_t *wakeup)
{
    struct kw_worker *worker = KW_CONTAINER(wakeup, struct kw_worker, wakeup);
    uv_mutex_lock(&worker->mailbox_lock);
    struct kw_message *messages = worker->mailbox, *message, *next;
    worker->mailbox = NULL;
    uv_mutex_unlock(&worker->mailbox_lock);
    DL_FOREACH_SAFE (messages, message, next)
        message->deliver(message, worker);
}

static int open_loop(struct kw_worker *worker)
{
    int status = uv_loop_init(&worker->loop);
    if (status || (status = uv_mutex_init(&worker->mailbox_lock)) ||
        (status = uv_async_init(&worker->loop, &worker->wakeup, on_wakeup)) ||
        (status = uv_random(NULL, NULL, &worker->random, sizeof worker->random, 0, NULL)))
        return status;
    uv_prepare_init(&worker->loop, &worker->end_of_turn);
    uv_prepare_start(&worker->end_of_turn, on_end_of_turn);
    uv_timer_init(&worker->loop, &worker->tick);
    uv_timer_start(&worker->tick, on_tick, KW_TICK_MS, KW_TICK_MS);
    return kw_timers_start(worker);
}

/* A worker and its view of Redis are one allocation. */
struct whole_worker {
    struct kw_worker worker;
    struct kw_backend backend;
};

struct kw_worker *kw_worker_new(struct kw_server *server, struct kw_config *config, unsigned index)
{
    size_t size = (sizeof(struct whole_worker) / CACHE_LINE + 1) * CACHE_LINE;
    struct kw_worker *worker = aligned_alloc(CACHE_LINE, size + KW_READ_SIZE);
    int status = -ENOMEM;
    if (worker) {
        memset(worker, 0, size);
        *worker = (struct kw_worker){
            .server = server,
            .backend = &KW_CONTAINER(worker, struct whole_worker, worker)->backend,
            .index = index,
            .control = index == server->threads,
            .scratch = (char *)worker + size};
        worker->backend->worker = worker;
        status = open_loop(worker);
    }
    if (status) {
        kw_log(KW_LOG_ERROR, "cannot start a worker: %s", uv_strerror(status));
        free(worker);
        return NULL;
    }
    worker->config = kw_config_ref(config);
    return worker;
}

int kw_worker_start(struct kw_worker *worker)
{
    int status = kw_backend_start(worker);
    for (const struct kw_feature *const *feature = kw_features; *feature && !status; feature++)
        if ((*feature)->start)
            status = (*feature)->start(worker);
    return status;
}

void kw_worker_quiet(struct kw_worker *worker)
{
    worker->stopping = true;
    uv_timer_stop(&worker->tick);
    while (worker->clients)
        kw_client_close(worker->clients);
    kw_links_stop(worker);
    kw_timers_run(worker, UINT64_MAX);
    finish_turn(worker);
}

void kw_worker_stop(struct kw_worker *worker)
{
    finish_turn(worker);
    size_t count = 0;
    while (kw_features[count])
        count++;
    while (count--)
        if (kw_features[count]->stop)
            kw_features[count]->stop(worker);
    kw_auth_check_stop(worker);
    finish_turn(worker);
    kw_learned_sweep(worker, true);
    kw_backend_stop(worker);
    kw_timers_stop(worker);
    uv_close((uv_handle_t *)&worker->tick, NULL);
    uv_close((uv_handle_t *)&worker->end_of_turn, NULL);
    uv_close((uv_handle_t *)&worker->wakeup, NULL);
}

void kw_worker_free(struct kw_worker *worker)
{
    uv_loop_close(&worker->loop);
    uv_mutex_destroy(&worker->mailbox_lock);
    kw_free_list_empty(&worker->reply_slots);
    kw_free_list_empty(&worker->inflight_entries);
    free(worker->spare_request);
    kw_arguments_free(&worker->arguments);
    SSL_CTX_free(worker->client_tls);
    SSL_CTX_free(worker->backend_tls);
    kw_config_unref(worker->config);
    free(worker);
}

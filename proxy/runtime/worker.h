/* One thread with its loop, clients and links. Nothing in it is touched by another thread, but for
 * the mailbox. The control worker is the main thread: it has links and no clients. */
#pragma once

#include "conf/config.h"
#include "protocol/commands/command.h"
#include "protocol/frame.h"
#include "proxy/runtime/free_list.h"
#include "proxy/runtime/metrics.h"
#include "proxy/runtime/task.h"

#include <uv.h>

enum {
    KW_TICK_MS = 100,
    KW_TICKS_A_SECOND = 1000 / KW_TICK_MS,
    KW_READ_SIZE = 256 * 1024
};

/* A function to run on another worker. Embed it in what the function needs. */
struct kw_message {
    void (*deliver)(struct kw_message *message, struct kw_worker *worker);
    struct kw_message *prev, *next;
};

struct kw_worker {
    struct kw_config *config; /* replaced between turns: keep no pointer into it without a ref */
    struct kw_server *server;
    unsigned index; /* from 0; the control worker comes last */
    bool control;
    bool draining; /* clients are being closed between commands */
    bool stopping; /* every send fails at once: start nothing, and retry nothing */

    struct kw_limits *limits;
    struct kw_hot *hot;
    struct kw_leases *leases;
    struct kw_split *split;
    struct kw_jobs *jobs;
    struct kw_reload *reload;
    struct kw_compress *compress;
    struct kw_scheduled_task *schedule;
    struct kw_stats *stats;
    struct kw_http *http;

    struct kw_backend *backend;
    struct kw_client *clients; /* by id */
    struct kw_auth_check *auth_check;
    struct kw_learned *learned;

    /* Run in this order at the end of each turn. */
    struct kw_tasks deferred, link_writes, client_writes, frees;
    struct kw_tasks timed; /* soonest first */

    struct kw_free_list reply_slots, inflight_entries;
    struct kw_request *spare_request; /* see kw_request_state */
    struct kw_arguments arguments;    /* of the command being dispatched */
    struct kw_command_memo command_memo;
    char *scratch; /* KW_READ_SIZE bytes for one read */
    uint64_t metrics[KW_METRIC_COUNT];
    uint64_t ticks;
    uint64_t random; /* the state of kw_random */

    uv_loop_t loop;
    uv_prepare_t end_of_turn;
    uv_timer_t tick;
    uv_poll_t timer_poll;
    int timer_fd;
    struct ssl_ctx_st *client_tls, *backend_tls;

    uv_thread_t thread;
    uv_async_t wakeup;
    uv_mutex_t mailbox_lock;
    struct kw_message *mailbox;
};

/* Monotonic, as of the start of this turn. */
static inline uint64_t kw_now_ms(const struct kw_worker *worker)
{
    return worker->loop.time;
}

/* The same clock, read now. */
static inline uint64_t kw_clock_us(void)
{
    return uv_hrtime() / 1000;
}

static inline uint64_t kw_unix_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

/* Visits every worker in turn, each on its own thread and the control worker last, then calls
 * `done` where it started. So what the broadcast is embedded in needs no lock. Once the proxy is
 * stopping it visits no one, and `done` may run before kw_broadcast_start returns. */
struct kw_broadcast {
    void (*visit)(struct kw_broadcast *broadcast, struct kw_worker *worker); /* may be NULL */
    void (*done)(struct kw_broadcast *broadcast);
    struct kw_worker *origin;
    struct kw_message message;
};

void kw_broadcast_start(struct kw_broadcast *broadcast, struct kw_worker *origin);

/* The same, without the workers before the one with this index. */
void kw_broadcast_from(struct kw_broadcast *broadcast, struct kw_worker *origin, unsigned first);

/* Safe on any thread until the worker's features are stopped. Prefer a broadcast, which a stopping
 * proxy waits for. */
void kw_worker_post(struct kw_worker *worker, struct kw_message *message);

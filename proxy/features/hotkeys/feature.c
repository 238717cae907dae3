/* Starts and stops hot-key detection on each worker, and merges their counts at each tick. */
#include "proxy/pipeline/feature.h"

#include "proxy/features/hotkeys/hot_key.h"
#include "proxy/features/hotkeys/report.h"
#include "proxy/runtime/server.h"

#include <errno.h>

static struct kw_hot_shared shared = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* All workers tick together, so that their counts cover the same time. */
static void await_tick(struct kw_hot *hot)
{
    uint64_t period_us = KW_HEAT_TICK_MS * 1000;
    kw_task_after(hot->worker, &hot->tick, period_us - kw_clock_us() % period_us);
}

static void tick(struct kw_task *task)
{
    struct kw_hot *hot = KW_CONTAINER(task, struct kw_hot, tick);
    struct kw_worker *worker = hot->worker;
    if (worker->stopping)
        return;
    KW_SCOPED_BUF(news);
    uv_mutex_lock(&shared.lock);
    bool judged = kw_hot_table_merge(shared.table, worker->index, &hot->meter,
                                     &worker->config->policy->summary, kw_clock_us() / 1000);
    kw_hot_keys_sync(hot);
    if (judged)
        kw_hot_news(worker, kw_history_record(&shared.history, shared.table, kw_unix_ms()), &news);
    uv_mutex_unlock(&shared.lock);
    kw_hot_log(kw_buf_str(&news));
    kw_hot_keys_tick(hot);
    await_tick(hot);
}

/* Workers are started one after another, before any has its thread. */
static int start(struct kw_worker *worker)
{
    if (!shared.table)
        shared.table = kw_hot_table_new(worker->server->threads, kw_now_ms(worker));
    struct kw_hot *hot = shared.table ? aligned_alloc(_Alignof(struct kw_hot), sizeof *hot) : NULL;
    if (!hot)
        return -ENOMEM;
    memset(hot, 0, sizeof *hot);
    shared.workers++;
    hot->shared = &shared;
    hot->worker = worker;
    hot->tick.run = tick;
    kw_meter_start(&hot->meter, worker->server->threads, uv_hrtime(), kw_now_ms(worker));
    worker->hot = hot;
    if (!worker->control)
        await_tick(hot);
    return 0;
}

static void stop(struct kw_worker *worker)
{
    struct kw_hot *hot = worker->hot;
    if (!hot)
        return;
    kw_task_cancel(&hot->tick);
    kw_hot_keys_stop(hot);
    kw_meter_stop(&hot->meter);
    free(hot);
    worker->hot = NULL;
    if (--shared.workers)
        return;
    kw_hot_table_free(shared.table);
    kw_history_clear(&shared.history);
    for (uint32_t i = 0; i < shared.node_count; i++)
        free(shared.node_names[i]);
}

static const struct kw_admin_command commands[] = {
    {"HOTKEYS", "[HISTORY] [count]",
     "The keys that are hot now, the fastest first; or those that were, the latest first.", 0, 2,
     kw_hotkeys_run},
    {"NODELOAD", "[command]", "Each node's count of commands, calls of this one, and CPU time.", 0,
     1, kw_nodeload_run},
    {0},
};

static const struct kw_section sections[] = {{"hotkeys", "Hotkeys", .write = kw_hotkeys_info}, {0}};

static void leave(struct kw_client *client)
{
    free(client->hot);
}

const struct kw_feature kw_hot_feature = {.start = start,
                                          .reconfigure = kw_hot_keys_reconfigure,
                                          .stop = stop,
                                          .leave = leave,
                                          .commands = commands,
                                          .sections = sections,
                                          .explain = kw_hotkeys_explain};

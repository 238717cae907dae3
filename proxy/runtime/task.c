#include "proxy/runtime/task.h"

#include "proxy/runtime/worker.h"

#include <errno.h>
#include <sys/timerfd.h>
#include <unistd.h>
#include <utlist.h>

void kw_task_cancel(struct kw_task *task)
{
    if (task->queue) {
        DL_DELETE(task->queue->first, task);
        task->queue = NULL;
    }
}

void kw_tasks_add(struct kw_tasks *queue, struct kw_task *task)
{
    if (task->queue == queue)
        return;
    kw_task_cancel(task);
    DL_APPEND(queue->first, task);
    task->queue = queue;
}

static void run_first(struct kw_tasks *queue)
{
    struct kw_task *task = queue->first;
    kw_task_cancel(task);
    task->run(task);
}

void kw_tasks_run(struct kw_tasks *queue)
{
    while (queue->first)
        run_first(queue);
}

void kw_task_defer(struct kw_worker *worker, struct kw_task *task)
{
    kw_tasks_add(&worker->deferred, task);
}

/* libuv's timers count whole milliseconds, and the gap between shared reads is less. */
static void arm(struct kw_worker *worker)
{
    uint64_t due = worker->timed.first->due_us;
    struct itimerspec when = {.it_value = {(time_t)(due / 1000000), (long)(due % 1000000) * 1000}};
    timerfd_settime(worker->timer_fd, TFD_TIMER_ABSTIME, &when, NULL);
}

void kw_task_after(struct kw_worker *worker, struct kw_task *task, uint64_t delay_us)
{
    struct kw_tasks *timed = &worker->timed;
    kw_task_cancel(task);
    if (worker->stopping)
        return;
    task->due_us = kw_clock_us() + delay_us + 1;
    task->queue = timed;
    if (!timed->first || task->due_us < timed->first->due_us) {
        DL_PREPEND(timed->first, task);
        arm(worker);
        return;
    }
    struct kw_task *before = timed->first->prev;
    while (before->due_us > task->due_us)
        before = before->prev;
    DL_APPEND_ELEM(timed->first, before, task);
}

void kw_timers_run(struct kw_worker *worker, uint64_t until_us)
{
    while (worker->timed.first && worker->timed.first->due_us <= until_us)
        run_first(&worker->timed);
    if (worker->timed.first)
        arm(worker);
}

static void on_timer(uv_poll_t *poll, KW_UNUSED int status, KW_UNUSED int events)
{
    struct kw_worker *worker = KW_CONTAINER(poll, struct kw_worker, timer_poll);
    uint64_t expirations;
    if (read(worker->timer_fd, &expirations, sizeof expirations) > 0)
        kw_timers_run(worker, kw_clock_us());
}

int kw_timers_start(struct kw_worker *worker)
{
    worker->timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);
    if (worker->timer_fd < 0)
        return -errno;
    int status = uv_poll_init(&worker->loop, &worker->timer_poll, worker->timer_fd);
    return status ? status : uv_poll_start(&worker->timer_poll, UV_READABLE, on_timer);
}

void kw_timers_stop(struct kw_worker *worker)
{
    uv_close((uv_handle_t *)&worker->timer_poll, NULL);
    close(worker->timer_fd);
}

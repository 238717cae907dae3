/* Work deferred until the end of a loop turn, or for a time. */
#pragma once

#include "protocol/str.h"

struct kw_worker;

struct kw_tasks {
    struct kw_task *first;
};

/* Embed one, zeroed but for `run`, and cancel it before freeing it. It may queue itself again. */
struct kw_task {
    void (*run)(struct kw_task *task);
    struct kw_task *prev, *next;
    struct kw_tasks *queue; /* NULL unless queued */
    uint64_t due_us;
};

/* Does nothing to a task that is in this queue; takes it out of any other. */
void kw_tasks_add(struct kw_tasks *queue, struct kw_task *task);

/* Runs the queue until it is empty. */
void kw_tasks_run(struct kw_tasks *queue);

void kw_task_cancel(struct kw_task *task);

/* Runs the task at the end of this turn, before anything is written to a socket. */
void kw_task_defer(struct kw_worker *worker, struct kw_task *task);

/* Runs the task after a delay, which replaces any earlier one. A stopping worker runs its timed
 * tasks once, early, and no later ones. */
void kw_task_after(struct kw_worker *worker, struct kw_task *task, uint64_t delay_us);

/* For the worker itself. */
KW_MUST_CHECK int kw_timers_start(struct kw_worker *worker);
void kw_timers_run(struct kw_worker *worker, uint64_t until_us);
void kw_timers_stop(struct kw_worker *worker);

#include "proxy/runtime/control.h"

#include "proxy/runtime/server.h"

#include <assert.h>

static void do_work(struct kw_broadcast *broadcast, struct kw_worker *worker)
{
    struct kw_control_call *call = KW_CONTAINER(broadcast, struct kw_control_call, broadcast);
    assert(worker->control);
    call->work(call, worker);
}

static void come_back(struct kw_broadcast *broadcast)
{
    struct kw_control_call *call = KW_CONTAINER(broadcast, struct kw_control_call, broadcast);
    if (call->retry_us && !call->origin->stopping)
        return kw_task_after(call->origin, &call->retry, call->retry_us);
    if (call->syncs_workers) { /* mailboxes keep their order */
        call->syncs_workers = false;
        broadcast->visit = NULL;
        return kw_broadcast_start(broadcast, call->origin);
    }
    call->done(call);
    free(call);
}

static void send_call(struct kw_task *task)
{
    struct kw_control_call *call = KW_CONTAINER(task, struct kw_control_call, retry);
    call->retry_us = 0;
    call->broadcast = (struct kw_broadcast){.visit = do_work, .done = come_back};
    kw_broadcast_from(&call->broadcast, call->origin, call->origin->server->control->index);
}

void kw_call_control(struct kw_control_call *call, size_t size)
{
    assert(size >= sizeof *call);
    struct kw_control_call *copy =
        calloc(1, size + call->strings[0].len + call->strings[1].len + 2);
    if (!copy)
        return call->done(call);
    char *bytes = mempcpy(copy, call, size);
    for (size_t i = 0; i < KW_COUNT(call->strings); i++) {
        if (call->strings[i].len)
            memcpy(bytes, call->strings[i].ptr, call->strings[i].len);
        copy->strings[i].ptr = bytes;
        bytes += call->strings[i].len + 1;
    }
    copy->retry = (struct kw_task){.run = send_call};
    send_call(&copy->retry);
}

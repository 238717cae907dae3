/* Passing work between workers. */
#include "proxy/runtime/server.h"

#include <utlist.h>

void kw_worker_post(struct kw_worker *worker, struct kw_message *message)
{
    uv_mutex_lock(&worker->mailbox_lock);
    DL_APPEND(worker->mailbox, message);
    uv_async_send(&worker->wakeup);
    uv_mutex_unlock(&worker->mailbox_lock);
}

static void on_return(struct kw_message *message, struct kw_worker *worker)
{
    struct kw_broadcast *broadcast = KW_CONTAINER(message, struct kw_broadcast, message);
    broadcast->done(broadcast);
    atomic_fetch_sub(&worker->server->broadcasts, 1);
}

static void arrive(struct kw_message *message, struct kw_worker *worker)
{
    struct kw_broadcast *broadcast = KW_CONTAINER(message, struct kw_broadcast, message);
    if (broadcast->visit)
        broadcast->visit(broadcast, worker);
    if (worker->control) {
        message->deliver = on_return;
        kw_worker_post(broadcast->origin, message);
    } else {
        kw_worker_post(worker->server->workers[worker->index + 1], message);
    }
}

void kw_broadcast_from(struct kw_broadcast *broadcast, struct kw_worker *origin, unsigned first)
{
    broadcast->origin = origin;
    if (origin->stopping) {
        broadcast->done(broadcast);
        return;
    }
    broadcast->message.deliver = arrive;
    atomic_fetch_add(&origin->server->broadcasts, 1);
    kw_worker_post(origin->server->workers[first], &broadcast->message);
}

void kw_broadcast_start(struct kw_broadcast *broadcast, struct kw_worker *origin)
{
    kw_broadcast_from(broadcast, origin, 0);
}

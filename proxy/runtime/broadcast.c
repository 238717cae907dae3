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
    broadcast->visit(broadcast, worker);
    if (broadcast->next == broadcast->last) {
        message->deliver = on_return;
        kw_worker_post(broadcast->origin, message);
    } else {
        kw_worker_post(worker->server->workers[++broadcast->next], message);
    }
}

static void set_out(struct kw_broadcast *broadcast, struct kw_worker *origin, unsigned first,
                    unsigned last)
{
    broadcast->origin = origin;
    if (origin->stopping) {
        broadcast->done(broadcast);
        return;
    }
    broadcast->next = first;
    broadcast->last = last;
    broadcast->message.deliver = arrive;
    atomic_fetch_add(&origin->server->broadcasts, 1);
    kw_worker_post(origin->server->workers[first], &broadcast->message);
}

void kw_broadcast_start(struct kw_broadcast *broadcast, struct kw_worker *origin)
{
    set_out(broadcast, origin, 0, origin->server->threads);
}

void kw_broadcast_to(struct kw_broadcast *broadcast, struct kw_worker *origin,
                     struct kw_worker *destination)
{
    set_out(broadcast, origin, destination->index, destination->index);
}

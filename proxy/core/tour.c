/* Passing work between workers. */
#include "proxy/core/server.h"

#include <utlist.h>

void kw_worker_post(struct kw_worker *worker, struct kw_message *message)
{
    uv_mutex_lock(&worker->mailbox_lock);
    DL_APPEND(worker->mailbox, message);
    uv_async_send(&worker->bell);
    uv_mutex_unlock(&worker->mailbox_lock);
}

static void come_home(struct kw_message *message, struct kw_worker *worker)
{
    struct kw_tour *tour = KW_CONTAINER(message, struct kw_tour, message);
    tour->done(tour);
    atomic_fetch_sub(&worker->server->tours, 1);
}

static void arrive(struct kw_message *message, struct kw_worker *worker)
{
    struct kw_tour *tour = KW_CONTAINER(message, struct kw_tour, message);
    tour->visit(tour, worker);
    if (tour->next == tour->last) {
        message->deliver = come_home;
        kw_worker_post(tour->origin, message);
    } else {
        kw_worker_post(worker->server->workers[++tour->next], message);
    }
}

static void set_out(struct kw_tour *tour, struct kw_worker *origin, unsigned first, unsigned last)
{
    tour->origin = origin;
    if (origin->stopping) {
        tour->done(tour);
        return;
    }
    tour->next = first;
    tour->last = last;
    tour->message.deliver = arrive;
    atomic_fetch_add(&origin->server->tours, 1);
    kw_worker_post(origin->server->workers[first], &tour->message);
}

void kw_tour_start(struct kw_tour *tour, struct kw_worker *origin)
{
    set_out(tour, origin, 0, origin->server->threads);
}

void kw_tour_to(struct kw_tour *tour, struct kw_worker *origin, struct kw_worker *destination)
{
    set_out(tour, origin, destination->index, destination->index);
}

#include "proxy/features/storage/dbs.h"

#include "policy/layout/scripts.h"
#include "proxy/pipeline/query.h"
#include "proxy/runtime/random.h"

struct swap {
    struct kw_waiter waiter;
    struct kw_task wait; /* for a lease, if the registries had to be united */
    struct kw_client *client;
};

static void go_on(struct kw_task *task)
{
    struct swap *swap = KW_CONTAINER(task, struct swap, wait);
    kw_client_release(swap->client);
    free(swap);
}

static void united(struct kw_waiter *waiter, struct kw_str reply)
{
    struct swap *swap = KW_CONTAINER(waiter, struct swap, waiter);
    if (kw_value_of(reply).number == 1 && !swap->client->worker->stopping)
        kw_task_after(swap->client->worker, &swap->wait, 1000UL * KW_LEASE_MS);
    else
        go_on(&swap->wait);
}

bool kw_swapdb_ready(struct kw_request *request)
{
    struct kw_client *client = request->client;
    struct kw_worker *worker = client->worker;
    const struct kw_call *call = request->call;
    if (call->argc != 3 || worker->backend->clustered)
        return true;
    bool *asked = kw_storage_state(request, &kw_script_unite, sizeof *asked);
    struct swap *swap = asked && !*asked ? malloc(sizeof *swap) : NULL;
    if (!swap)
        return true;
    *asked = true;
    *swap = (struct swap){{united}, {.run = go_on}, client};
    KW_SCOPED_BUF(command);
    kw_script_start(&command, &kw_script_unite, 1, 3);
    kw_write_bulk(&command, KW_REGISTRY);
    kw_write_bulk(&command, call->argv[1]);
    kw_write_bulk(&command, call->argv[2]);
    kw_write_random(worker, &command);
    kw_client_hold(client);
    kw_ask(kw_pool_of_proxy(worker, 0, 2), KW_REGISTRY, &command, 1, &swap->waiter);
    return !client->holds; /* it may have failed at once */
}

struct flush {
    struct kw_waiter waiter;
    struct kw_broadcast broadcast;
    struct kw_worker *worker;
    struct kw_client *held;
    struct kw_waiter *to;
    struct kw_buf reply;
};

static void end_leases(KW_UNUSED struct kw_broadcast *broadcast, struct kw_worker *worker)
{
    kw_leases_expire(worker);
}

static void answer_flush(struct kw_broadcast *broadcast)
{
    struct flush *flush = KW_CONTAINER(broadcast, struct flush, broadcast);
    if (flush->held) {
        kw_waiter_done(flush->to, kw_written(&flush->reply));
        kw_client_release(flush->held);
    }
    kw_buf_free(&flush->reply);
    free(flush);
}

static void flushed(struct kw_waiter *waiter, struct kw_str reply)
{
    struct flush *flush = KW_CONTAINER(waiter, struct flush, waiter);
    kw_leases_expire(flush->worker);
    if (flush->held)
        kw_buf_add(&flush->reply, reply);
    else
        kw_waiter_done(flush->to, reply);
    kw_broadcast_start(&flush->broadcast, flush->worker);
}

void kw_flush_send(struct kw_client *client, const struct kw_call *call, struct kw_waiter *to)
{
    struct flush *flush = kw_leases_matter() ? calloc(1, sizeof *flush) : NULL;
    if (!flush)
        return kw_route(client, call, to);
    flush->waiter.done = flushed;
    flush->broadcast = (struct kw_broadcast){.visit = end_leases, .done = answer_flush};
    flush->worker = client->worker;
    flush->to = kw_client_reply_slot(client, to);
    if (!client->transaction)
        kw_client_hold(flush->held = client);
    kw_route(client, call, &flush->waiter);
}

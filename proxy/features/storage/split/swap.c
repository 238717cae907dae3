#include "proxy/features/storage/split/swap.h"

#include "policy/layout/names.h"
#include "policy/layout/registry.h"
#include "policy/layout/scripts.h"
#include "proxy/runtime/random.h"

struct swap {
    struct kw_waiter waiter;
    struct kw_task wait;
    struct kw_client *client;
};

static void go_on(struct kw_task *task)
{
    struct swap *swap = KW_CONTAINER(task, struct swap, wait);
    swap->client->split.may_swap = true;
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

bool kw_swap_ready(struct kw_client *client, const struct kw_call *call)
{
    struct kw_worker *worker = client->worker;
    if (client->split.may_swap || call->argc != 3 || worker->backend->clustered)
        return true;
    struct swap *swap = malloc(sizeof *swap);
    if (!swap)
        return true;
    *swap = (struct swap){{united}, {.run = go_on}, client};
    KW_SCOPED_BUF(command);
    kw_script_start(&command, &kw_script_unite, 1, 3);
    kw_write_bulk(&command, KW_REGISTRY);
    kw_write_bulk(&command, call->argv[1]);
    kw_write_bulk(&command, call->argv[2]);
    kw_write_random(worker, &command);
    kw_client_hold(client);
    kw_ask(kw_pool_of_proxy(worker, 0, 2), KW_REGISTRY, &command, 1, &swap->waiter);
    return false;
}

/* Commands that wait in Redis, each on a dedicated link. */
#include "protocol/write.h"
#include "proxy/conn/session/dedicated.h"
#include "proxy/conn/session/local_command.h"

void kw_blocking_begin(struct kw_client *client)
{
    client->modes.blocked = true;
    KW_METRIC(client->worker, blocked_clients)++;
}

void kw_blocking_end(struct kw_client *client)
{
    client->modes.blocked = false;
    KW_METRIC(client->worker, blocked_clients)--;
}

static void on_woken(struct kw_local_command *local, struct kw_str reply)
{
    kw_blocking_end(local->client);
    kw_local_command_finish(local, reply);
}

void kw_run_blocking(struct kw_client *client, const struct kw_call *call, struct kw_waiter *to)
{
    if (client->transaction) { /* it would block after all if Redis refused the MULTI */
        kw_route_call(client, call, KW_SEND_DEDICATED, to);
        return;
    }
    struct kw_local_command *local =
        kw_local_command_held(client, call, to, sizeof *local, on_woken);
    if (!local)
        return;
    kw_blocking_begin(client);
    kw_route_call(client, call, KW_SEND_DEDICATED | KW_SEND_BLOCKS, &local->waiter);
}

static void send_unblock(struct kw_pool *pool, struct kw_node *node, int64_t id,
                         struct kw_str reason, struct kw_waiter *waiter)
{
    KW_SCOPED_BUF(out);
    kw_write_array(&out, 4);
    kw_write_word(&out, "CLIENT");
    kw_write_word(&out, "UNBLOCK");
    kw_write_bulk_int(&out, id);
    kw_write_bulk(&out, reason);
    kw_route_as(out.failed ? NULL : pool,
                &(struct kw_backend_request){kw_buf_str(&out), .node = node}, waiter);
}

struct interruption {
    struct kw_waiter waiter;
    struct kw_worker *worker;
    uint64_t client_id;
};

/* Hanging up works without any right, but Redis may drop a reply that it has ready just then. */
static void on_interrupted(struct kw_waiter *waiter, struct kw_str reply)
{
    struct interruption *interruption = KW_CONTAINER(waiter, struct interruption, waiter);
    struct kw_client *client = kw_client_find(interruption->worker, interruption->client_id);
    if (client && kw_reply_is_error(reply))
        kw_dedicated_hang_up(client);
    free(interruption);
}

void kw_blocking_interrupt(struct kw_client *client)
{
    struct interruption *interruption = NULL;
    for (struct kw_link *link = client->dedicated; link; link = link->next_peer) {
        if (!link->blocking || !link->established || !(interruption = malloc(sizeof *interruption)))
            continue;
        *interruption = (struct interruption){{on_interrupted}, client->worker, client->id};
        link->dirty = true;
        send_unblock(kw_pool_for_chores(client->pool->login), link->node, link->redis_id,
                     KW_STR("TIMEOUT"), &interruption->waiter);
    }
}

struct unblocking {
    struct kw_local_command local;
    struct kw_broadcast broadcast;
    int64_t client_id, redis_id;
    const struct kw_node *node; /* the other worker's; its address never changes */
};

/* The link is never lent again, so that a late CLIENT UNBLOCK cannot hit its next user. */
static void find_blocked(struct kw_broadcast *broadcast, struct kw_worker *worker)
{
    struct unblocking *unblocking = KW_CONTAINER(broadcast, struct unblocking, broadcast);
    const struct kw_client *client = kw_client_find(worker, (uint64_t)unblocking->client_id);
    struct kw_link *link = client ? client->dedicated : NULL;
    while (link && !(link->blocking && link->established))
        link = link->next_peer;
    if (link) {
        link->dirty = true;
        unblocking->redis_id = link->redis_id;
        unblocking->node = link->node;
    }
}

static void unblock_found(struct kw_broadcast *broadcast)
{
    struct unblocking *unblocking = KW_CONTAINER(broadcast, struct unblocking, broadcast);
    struct kw_local_command *local = &unblocking->local;
    struct kw_worker *worker = local->client->worker;
    const struct kw_address *address = unblocking->node ? &unblocking->node->address : NULL;
    struct kw_node *node = worker->backend->primary;
    if (address && address->host)
        node = kw_backend_find(worker, kw_str_of(address->host), address->port);
    local->then = kw_local_command_finish;
    if (address && node)
        send_unblock(local->client->pool, node, unblocking->redis_id,
                     local->call->argc > 3 ? local->call->argv[3] : KW_STR("TIMEOUT"),
                     &local->waiter);
    else
        kw_local_command_finish(local, KW_STR(":0\r\n"));
}

static void on_unblock_allowed(struct kw_local_command *local, struct kw_str reply)
{
    struct unblocking *unblocking = (struct unblocking *)local;
    if (kw_local_command_failed(local, reply))
        return;
    unblocking->broadcast = (struct kw_broadcast){.visit = find_blocked, .done = unblock_found};
    kw_broadcast_start(&unblocking->broadcast, local->client->worker);
}

void kw_run_unblock(struct kw_client *client, const struct kw_call *call, struct kw_waiter *to)
{
    int64_t id;
    if (call->argc > 4 || !kw_str_to_int(call->argv[2], &id)) {
        kw_route_call(client, call, 0, to); /* for the error */
        return;
    }
    struct unblocking *unblocking =
        kw_local_command_held(client, call, to, sizeof *unblocking, on_unblock_allowed);
    if (!unblocking)
        return;
    unblocking->client_id = id;
    const struct kw_str probe[] = {call->argv[0], call->argv[1], KW_NOBODY,
                                   call->argv[call->argc - 1]};
    kw_route_arguments(client, probe, call->argc, &unblocking->local.waiter);
}

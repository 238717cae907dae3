/* WATCH, which holds only on the link where it was sent. On a Cluster the transaction must follow
 * it there; if its slot has moved meanwhile, EXEC fails as it does when a watched key changes. */
#include "protocol/write.h"
#include "proxy/conn/session/local_command.h"

static struct kw_node *watch_node(const struct kw_client *client)
{
    return client->session ? client->session->watch_node : NULL;
}

int kw_watch_slot(const struct kw_client *client)
{
    return watch_node(client) ? client->session->watch_slot : KW_NO_SLOT;
}

void kw_watch_direct(const struct kw_client *client, struct kw_backend_request *outbound)
{
    if (!(outbound->node = watch_node(client)))
        return;
    outbound->flags |= KW_SEND_DEDICATED;
    if (outbound->node != kw_backend_node(client->worker, client->session->watch_slot))
        outbound->flags |= KW_SEND_ASKING;
}

void kw_watch_ended(struct kw_client *client)
{
    client->modes.watching = false;
    if (client->session) {
        client->session->watch_node = NULL;
        client->session->watch_void = false;
    }
}

static void on_cancelled(struct kw_waiter *waiter, struct kw_str reply)
{
    const struct kw_session *session = KW_CONTAINER(waiter, struct kw_session, unwatched);
    struct kw_link *link = session->client->worker->backend->replying;
    if (link && kw_reply_is_error(reply))
        link->dirty = true;
}

void kw_watch_cancel(struct kw_client *client)
{
    for (struct kw_link *link = client->dedicated; link && watch_node(client);
         link = link->next_peer) {
        client->session->unwatched.done = on_cancelled;
        kw_link_send(link, client, KW_STR("*1\r\n$7\r\nUNWATCH\r\n"), 1,
                     &client->session->unwatched);
    }
    kw_watch_ended(client);
}

static void on_watched(struct kw_local_command *local, struct kw_str reply)
{
    struct kw_client *client = local->client;
    struct kw_worker *worker = client->worker;
    if (!kw_reply_is_error(reply)) {
        client->modes.watching = true;
        if (worker->backend->clustered) {
            struct kw_session *session = client->session;
            struct kw_node *node = worker->backend->replying->node;
            session->watch_void |= session->watch_node && session->watch_node != node;
            session->watch_node = node;
            session->watch_slot = kw_backend_slot(worker, local->call->argv[1]);
        }
    }
    kw_local_command_finish(local, reply);
}

void kw_run_watch(struct kw_client *client, const struct kw_call *call, struct kw_waiter *to)
{
    bool clustered = client->worker->backend->clustered;
    if (client->transaction) {
        kw_route_call(client, call, KW_SEND_DEDICATED, to);
    } else if (clustered && !kw_session_of(client)) {
        kw_client_answer(client, to, KW_REPLY_NO_MEMORY);
    } else if (watch_node(client) &&
               kw_watch_slot(client) != kw_backend_slot(client->worker, call->argv[1])) {
        client->session->watch_void = true; /* it may carry on as if the key were watched */
        kw_client_answer(client, to, KW_REPLY_CROSSSLOT);
    } else {
        struct kw_local_command *local =
            kw_local_command_new(client, call, to, sizeof *local, on_watched);
        if (!local)
            return;
        if (clustered)
            kw_local_command_hold(local);
        else
            client->modes.watching = true;
        kw_route_call(client, call, KW_SEND_DEDICATED, &local->waiter);
    }
}

static void on_unwatched(struct kw_local_command *local, struct kw_str reply)
{
    if (!kw_reply_is_error(reply))
        kw_watch_ended(local->client);
    kw_local_command_finish(local, reply);
}

void kw_run_unwatch(struct kw_client *client, const struct kw_call *call, struct kw_waiter *to)
{
    if (client->worker->backend->clustered) {
        kw_watch_cancel(client);
        kw_client_answer(client, to, KW_REPLY_OK);
    } else {
        struct kw_local_command *local =
            kw_local_command_new(client, call, to, sizeof *local, on_unwatched);
        if (local)
            kw_route_call(client, call, 0, &local->waiter);
    }
}

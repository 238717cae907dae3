/* Commands that leave state on the connection, so that the client keeps its dedicated link. */
#include "proxy/conn/cluster/fanout.h"
#include "proxy/conn/session/local_command.h"

void kw_stateful_send(struct kw_local_command *local, const struct kw_call *call)
{
    struct kw_client *client = local->client;
    if (client->worker->backend->clustered)
        kw_fanout_to_all(client, call, KW_SEND_DEDICATED, &local->waiter);
    else
        kw_route_call(client, call, KW_SEND_DEDICATED, &local->waiter);
}

static void on_reply(struct kw_local_command *local, struct kw_str reply)
{
    struct kw_client *client = local->client;
    bool monitors = local->call->command->id == KW_CMD_MONITOR;
    if (!kw_reply_is_error(reply))
        client->modes.irreversible = true;
    else if (monitors && !client->modes.irreversible)
        client->modes.monitoring = false;
    kw_local_command_finish(local, reply);
}

void kw_run_stateful(struct kw_client *client, const struct kw_call *call, struct kw_waiter *to)
{
    bool monitors = call->command->id == KW_CMD_MONITOR && !client->transaction;
    if (monitors && client->modes.monitoring) { /* Redis gives a second MONITOR no reply */
        kw_client_answer(client, to, KW_STR(""));
        return;
    }
    struct kw_local_command *local =
        kw_local_command_held(client, call, to, sizeof *local, on_reply);
    if (!local)
        return;
    client->modes.monitoring |= monitors;
    kw_stateful_send(local, call);
}

void kw_run_unknown(struct kw_client *client, const struct kw_call *call, struct kw_waiter *to)
{
    bool about_client = call->argc > 1 && kw_str_is(call->argv[0], "client");
    /* The notices would send the client to Redis's own addresses. */
    if (about_client && kw_str_is(call->argv[1], "maint_notifications")) {
        kw_client_answer(client, to,
                         KW_STR("-ERR unknown subcommand 'MAINT_NOTIFICATIONS'. Try CLIENT "
                                "HELP.\r\n"));
        return;
    }
    struct kw_local_command *local =
        kw_local_command_held(client, call, to, sizeof *local, on_reply);
    if (local)
        kw_route_call(client, call, KW_SEND_DEDICATED, &local->waiter);
}

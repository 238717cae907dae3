/* Commands that leave state on the connection, so that the client keeps its dedicated link. */
#include "proxy/conn/cluster/fanout.h"
#include "proxy/conn/session/local_command.h"

void kw_sticky_send(struct kw_local_command *errand, const struct kw_call *call)
{
    struct kw_client *client = errand->client;
    if (client->worker->backend->clustered)
        kw_fanout_to_all(client, call, KW_SEND_OWN_LINK, &errand->waiter);
    else
        kw_route_call(client, call, KW_SEND_OWN_LINK, &errand->waiter);
}

static void on_reply(struct kw_local_command *errand, struct kw_str reply)
{
    struct kw_client *client = errand->client;
    bool monitors = errand->call->command->id == KW_CMD_MONITOR;
    if (!kw_reply_is_error(reply))
        client->pins.sticky = true;
    else if (monitors && !client->pins.sticky)
        client->pins.monitoring = false;
    kw_local_command_finish(errand, reply);
}

static struct kw_local_command *start(struct kw_client *client, const struct kw_call *call,
                                      struct kw_waiter *to)
{
    struct kw_local_command *errand =
        kw_local_command_new(client, call, to, sizeof *errand, on_reply);
    if (errand)
        kw_local_command_hold(errand);
    return errand;
}

void kw_run_sticky(struct kw_client *client, const struct kw_call *call, struct kw_waiter *to)
{
    bool monitors = call->command->id == KW_CMD_MONITOR && !client->transaction;
    if (monitors && client->pins.monitoring) { /* Redis gives a second MONITOR no reply */
        kw_client_answer(client, to, KW_STR(""));
        return;
    }
    struct kw_local_command *errand = start(client, call, to);
    if (!errand)
        return;
    client->pins.monitoring |= monitors;
    kw_sticky_send(errand, call);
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
    struct kw_local_command *errand = start(client, call, to);
    if (errand)
        kw_route_call(client, call, KW_SEND_OWN_LINK, &errand->waiter);
}

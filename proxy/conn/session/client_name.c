/* CLIENT ID, GETNAME, SETNAME and SETINFO. The proxy keeps the values. Redis gets a form of the
 * command that changes nothing, so that rights and the server's version count as usual. */
#include "protocol/write.h"
#include "proxy/conn/session/local_command.h"

bool kw_name_is_valid(struct kw_str name)
{
    for (size_t i = 0; i < name.len; i++)
        if (name.ptr[i] < '!' || name.ptr[i] > '~')
            return false;
    return true;
}

void kw_name_set(char **field, struct kw_str name)
{
    free(*field);
    *field = name.len ? strndup(name.ptr, name.len) : NULL;
}

static void on_asked(struct kw_local_command *local, struct kw_str reply)
{
    struct kw_client *client = local->client;
    KW_SCOPED_BUF(out);
    if (kw_local_command_failed(local, reply))
        return;
    if (local->call->command->id == KW_CMD_CLIENT_ID)
        kw_write_int(&out, (int64_t)client->id);
    else if (client->name)
        kw_write_word(&out, client->name);
    else
        kw_write_nil(&out, kw_client_resp(client));
    kw_local_command_finish(local, kw_written(&out));
}

void kw_run_client_query(struct kw_client *client, const struct kw_call *call, struct kw_waiter *to)
{
    struct kw_local_command *local =
        kw_local_command_new(client, call, to, sizeof *local, on_asked);
    if (local)
        kw_route_call(client, call, 0, &local->waiter);
}

static void on_set(struct kw_local_command *local, struct kw_str reply)
{
    struct kw_client *client = local->client;
    const struct kw_call *call = local->call;
    struct kw_str value = call->argv[call->argc - 1];
    if (kw_local_command_failed(local, reply))
        return;
    if (call->command->id == KW_CMD_CLIENT_SETNAME)
        kw_name_set(&client->name, value);
    else if (kw_str_is(call->argv[2], "lib-name"))
        kw_name_set(&client->library, value);
    else if (kw_str_is(call->argv[2], "lib-ver"))
        kw_name_set(&client->library_version, value);
    kw_local_command_finish(local, reply);
}

/* An invalid value goes as it is, for Redis to refuse. */
void kw_run_client_set(struct kw_client *client, const struct kw_call *call, struct kw_waiter *to)
{
    struct kw_local_command *local = kw_local_command_new(client, call, to, sizeof *local, on_set);
    if (!local)
        return;
    if (!kw_name_is_valid(call->argv[call->argc - 1]))
        kw_route_call(client, call, 0, &local->waiter);
    else if (call->command->id == KW_CMD_CLIENT_SETNAME)
        KW_LOCAL_COMMAND_SEND(local, call->argv[0], call->argv[1], KW_STR(""));
    else
        KW_LOCAL_COMMAND_SEND(local, call->argv[0], call->argv[1], call->argv[2], KW_STR(""));
}

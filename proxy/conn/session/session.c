#include "proxy/conn/session/session.h"

#include "protocol/write.h"
#include "proxy/conn/clients/hooks.h"
#include "proxy/conn/cluster/fanout.h"
#include "proxy/conn/session/dedicated.h"
#include "proxy/conn/session/pubsub.h"
#include "proxy/conn/session/transaction.h"
#include "proxy/runtime/log.h"

static void run_quit(struct kw_client *client, KW_UNUSED const struct kw_call *call,
                     struct kw_waiter *to)
{
    kw_client_answer(client, to, KW_REPLY_OK);
    kw_client_finish(client);
}

/* As Redis does, so that a web page cannot make a browser run commands. */
static void run_http(struct kw_client *client, KW_UNUSED const struct kw_call *call,
                     struct kw_waiter *to)
{
    kw_log(KW_LOG_DEBUG, "closing client %s, which sent an HTTP request", client->address);
    kw_client_close(client);
    kw_client_answer(client, to, KW_STR(""));
}

static void run_reply(struct kw_client *client, const struct kw_call *call, struct kw_waiter *to)
{
    struct kw_str mode = call->argv[2], reply = KW_REPLY_OK;
    if (client->transaction)
        reply = KW_STR("-UNSUPPORTED keyweir cannot queue CLIENT REPLY; send it before MULTI\r\n");
    else if (kw_str_is(mode, "on"))
        client->reply_mode = KW_REPLY_ON;
    else if (kw_str_is(mode, "off") ||
             (kw_str_is(mode, "skip") && client->reply_mode == KW_REPLY_OFF))
        client->reply_mode = KW_REPLY_OFF;
    else if (kw_str_is(mode, "skip"))
        client->reply_mode = KW_REPLY_SKIP_NEXT;
    else
        reply = KW_STR("-ERR syntax error\r\n");
    kw_client_answer(client, to, reply);
}

static void run_replication(struct kw_client *client, KW_UNUSED const struct kw_call *call,
                            struct kw_waiter *to)
{
    kw_client_answer(client, to,
                     KW_STR("-UNSUPPORTED keyweir does not relay replication; connect to Redis "
                            "itself\r\n"));
}

static void run_script_debug(struct kw_client *client, const struct kw_call *call,
                             struct kw_waiter *to)
{
    if (kw_str_is(call->argv[2], "yes") || kw_str_is(call->argv[2], "sync"))
        kw_client_answer(client, to,
                         KW_STR("-UNSUPPORTED keyweir does not relay the Lua debugger; connect to "
                                "Redis itself\r\n"));
    else
        kw_route_call(client, call, 0, to);
}

/* DEBUG PROTOCOL can send a push, which on a shared link would be for no one. */
static void run_debug(struct kw_client *client, const struct kw_call *call, struct kw_waiter *to)
{
    kw_route_call(client, call, kw_str_is(call->argv[1], "protocol") ? KW_SEND_DEDICATED : 0, to);
}

/* A capability would make Redis redirect the client past the proxy. Unknown ones are ignored. */
static void run_capa(struct kw_client *client, const struct kw_call *call, struct kw_waiter *to)
{
    kw_route_arguments(client, KW_STRS(call->argv[0], call->argv[1], KW_STR("none")), to);
}

static void run_cluster_mode(struct kw_client *client, const struct kw_call *call,
                             struct kw_waiter *to)
{
    if (client->worker->backend->clustered)
        kw_client_answer(client, to, KW_REPLY_NO_CLUSTER);
    else
        kw_run_stateful(client, call, to);
}

struct handler {
    kw_handler_fn *run;
    bool needs_idle; /* outside a transaction, the client's earlier commands finish first */
    bool is_queued;  /* inside one, it goes to Redis like any other command */
};

static const struct handler handlers[KW_CMD_COUNT] = {
    [KW_CMD_AUTH] = {kw_run_login, .needs_idle = true},
    [KW_CMD_HELLO] = {kw_run_login, .needs_idle = true},
    [KW_CMD_SELECT] = {kw_run_select, .needs_idle = true},
    [KW_CMD_RESET] = {kw_run_reset, .needs_idle = true},
    [KW_CMD_QUIT] = {.run = run_quit},
    [KW_CMD_POST] = {.run = run_http},
    [KW_CMD_HOST] = {.run = run_http},

    [KW_CMD_MULTI] = {kw_run_multi, .is_queued = true},
    [KW_CMD_EXEC] = {.run = kw_run_transaction_end},
    [KW_CMD_DISCARD] = {.run = kw_run_transaction_end},
    [KW_CMD_WATCH] = {.run = kw_run_watch},
    [KW_CMD_UNWATCH] = {kw_run_unwatch, .is_queued = true},

    [KW_CMD_SUBSCRIBE] = {kw_run_subscription, .needs_idle = true},
    [KW_CMD_PSUBSCRIBE] = {kw_run_subscription, .needs_idle = true},
    [KW_CMD_SSUBSCRIBE] = {kw_run_subscription, .needs_idle = true},
    [KW_CMD_UNSUBSCRIBE] = {kw_run_subscription, .needs_idle = true},
    [KW_CMD_PUNSUBSCRIBE] = {kw_run_subscription, .needs_idle = true},
    [KW_CMD_SUNSUBSCRIBE] = {kw_run_subscription, .needs_idle = true},

    [KW_CMD_WAIT] = {kw_run_wait, .needs_idle = true, .is_queued = true},
    [KW_CMD_WAITAOF] = {kw_run_wait, .needs_idle = true, .is_queued = true},
    [KW_CMD_CLIENT_UNBLOCK] = {.run = kw_run_unblock},

    [KW_CMD_SCRIPT_KILL] = {kw_run_out_of_band, .needs_idle = true},
    [KW_CMD_FUNCTION_KILL] = {kw_run_out_of_band, .needs_idle = true},
    [KW_CMD_FUNCTION_STATS] = {kw_run_out_of_band, .needs_idle = true},
    [KW_CMD_CLIENT_UNPAUSE] = {kw_run_out_of_band, .needs_idle = true},
    [KW_CMD_SHUTDOWN] = {kw_run_out_of_band, .needs_idle = true},

    [KW_CMD_CLIENT_TRACKING] = {kw_run_tracking, .needs_idle = true},
    [KW_CMD_CLIENT_TRACKINGINFO] = {.run = kw_run_tracking_query},
    [KW_CMD_CLIENT_GETREDIR] = {.run = kw_run_tracking_query},
    [KW_CMD_CLIENT_CACHING] = {.run = kw_run_caching},
    [KW_CMD_MONITOR] = {kw_run_stateful, .needs_idle = true},
    [KW_CMD_CLIENT_NO_EVICT] = {kw_run_stateful, .needs_idle = true},
    [KW_CMD_CLIENT_NO_TOUCH] = {kw_run_stateful, .needs_idle = true},
    [KW_CMD_CLIENT_IMPORT_SOURCE] = {kw_run_stateful, .needs_idle = true},
    [KW_CMD_READONLY] = {run_cluster_mode, .needs_idle = true},
    [KW_CMD_READWRITE] = {run_cluster_mode, .needs_idle = true},
    [KW_CMD_ASKING] = {run_cluster_mode, .needs_idle = true},

    [KW_CMD_CLIENT_ID] = {.run = kw_run_client_query},
    [KW_CMD_CLIENT_GETNAME] = {.run = kw_run_client_query},
    [KW_CMD_CLIENT_SETNAME] = {.run = kw_run_client_set},
    [KW_CMD_CLIENT_SETINFO] = {.run = kw_run_client_set},
    [KW_CMD_CLIENT_INFO] = {.run = kw_run_client_list},
    [KW_CMD_CLIENT_LIST] = {.run = kw_run_client_list},
    [KW_CMD_CLIENT_KILL] = {.run = kw_run_client_list},
    [KW_CMD_CLIENT_REPLY] = {.run = run_reply},
    [KW_CMD_CLIENT_CAPA] = {.run = run_capa},

    [KW_CMD_SYNC] = {.run = run_replication},
    [KW_CMD_PSYNC] = {.run = run_replication},
    [KW_CMD_REPLCONF] = {.run = run_replication},
    [KW_CMD_DEBUG] = {.run = run_debug},
    [KW_CMD_SCRIPT_DEBUG] = {.run = run_script_debug},

    [KW_CMD_INFO] = {.run = kw_info_run},
    [KW_CMD_KEYWEIR] = {.run = kw_admin_run},
};

/* A server may accept what the table calls a wrong number of arguments, so such a call gets the
 * care of an unknown one. EXEC ends a transaction whatever its arguments. */
static struct handler handler_of(const struct kw_call *call)
{
    struct handler handler = handlers[call->command->id];
    if (handler.run && (kw_call_arity_ok(call) || call->command->id == KW_CMD_EXEC))
        return handler;
    return (struct handler){.run = kw_run_unknown};
}

bool kw_session_ready(struct kw_client *client, struct kw_call *call)
{
    if (!(call->command->flags & KW_SESSION))
        return true;
    if (call->command->id == KW_CMD_UNKNOWN)
        return kw_learn(client, call);
    if (call->command->id == KW_CMD_EXEC && kw_transaction_reads_much(client))
        return kw_client_idle(client);
    if (!handler_of(call).needs_idle || (client->transaction && call->command->id != KW_CMD_RESET))
        return true;
    kw_dedicated_settle(client);
    return kw_client_idle(client);
}

struct kw_link *kw_session_bypass(struct kw_client *client, const struct kw_call *call)
{
    kw_handler_fn *run = handler_of(call).run;
    if (client->transaction || run == kw_run_subscription || run == kw_run_reset || run == run_quit)
        return NULL;
    return kw_pubsub_only_link(client);
}

bool kw_session_run(struct kw_client *client, const struct kw_call *call, struct kw_waiter *to)
{
    if (call->command->flags & KW_SESSION && client->transaction && handler_of(call).is_queued)
        kw_route_call(client, call, 0, to);
    else if (call->command->flags & KW_SESSION)
        handler_of(call).run(client, call, to);
    else if (kw_call_blocks(call))
        kw_run_blocking(client, call, to);
    else
        return false;
    return true;
}

struct kw_session *kw_session_of(struct kw_client *client)
{
    if (!client->session && (client->session = calloc(1, sizeof *client->session)))
        client->session->client = client;
    return client->session;
}

void kw_session_free(struct kw_client *client)
{
    if (client->session)
        kw_buf_free(&client->session->verdict);
    free(client->session);
    client->session = NULL;
    kw_name_set(&client->name, KW_STR(""));
    kw_name_set(&client->library, KW_STR(""));
    kw_name_set(&client->library_version, KW_STR(""));
}

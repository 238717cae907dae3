/* Clients that have not logged in. Shared links stay logged in when Redis starts to want a
 * password, so Redis is asked about each new client, even one that sends no AUTH. */
#include "protocol/write.h"
#include "proxy/conn/session/auth_check.h"
#include "proxy/conn/session/session.h"
#include "proxy/runtime/socket.h"

#define REPLY_PROTECTED \
    KW_STR("-DENIED keyweir is in protected mode: Redis has no password, so only clients on " \
           "loopback or a unix socket are served. Set a password in Redis, or set " \
           "protected-mode = no under [proxy] in the policy file.\r\n")

struct kw_pool *kw_preauth_pool(struct kw_worker *worker)
{
    struct kw_login *login = kw_login_get(worker, KW_STR("default"), (struct kw_str){0});
    struct kw_pool *pool = kw_pool_get(login, 0, 2);
    kw_login_unref(login);
    return pool;
}

/* Redis's own protected mode sees only the proxy's address. A client certificate is a login. */
static bool needs_password(const struct kw_client *client)
{
    const struct kw_proxy_config *proxy = &client->worker->config->proxy;
    return client->remote && proxy->protected_mode && !kw_client_is_closed(client) &&
           !(client->socket->tls && proxy->tls_client_ca);
}

static void on_verdict(void *context, struct kw_str verdict)
{
    struct kw_client *client = context;
    if (kw_reply_is_error(verdict) && !kw_session_of(client)) {
        kw_client_close(client);
    } else if (kw_reply_is_error(verdict)) {
        client->auth = KW_AUTH_DENIED;
        kw_buf_clear(&client->session->verdict);
        kw_buf_add(&client->session->verdict, verdict);
    } else if (needs_password(client)) {
        KW_METRIC(client->worker, connections_refused)++;
        kw_client_answer(client, NULL, REPLY_PROTECTED);
        kw_client_finish(client);
    } else {
        client->auth = KW_AUTH_OK;
        kw_client_switch(client, client->pool);
    }
}

/* A passing failure is not kept for a command that has yet to come. */
static void on_early_verdict(void *context, struct kw_str verdict)
{
    struct kw_client *client = context;
    if (!kw_reply_is_error(verdict) || client->input.stalled ||
        kw_reply_has_code(verdict, "NOAUTH"))
        on_verdict(client, verdict);
}

void kw_preauth_check(struct kw_client *client)
{
    kw_auth_check_ask(client, client->pool->login, false, on_verdict, client);
}

void kw_preauth_start(struct kw_client *client)
{
    client->auth = KW_AUTH_UNCHECKED;
    if (!kw_auth_check_wants_password(client->worker))
        kw_auth_check_ask(client, client->pool->login, false, on_early_verdict, client);
}

static bool logs_in(const struct kw_call *call)
{
    enum kw_command_id id = call->command->id;
    return (id == KW_CMD_AUTH && kw_call_arity_ok(call)) ||
           (id == KW_CMD_HELLO && kw_call_find(call, 2, "auth"));
}

static bool is_open_to_all(const struct kw_call *call)
{
    enum kw_command_id id = call->command->id;
    return kw_call_arity_ok(call) &&
           (id == KW_CMD_QUIT || id == KW_CMD_RESET || id == KW_CMD_POST || id == KW_CMD_HOST);
}

bool kw_preauth_run(struct kw_client *client, const struct kw_call *call)
{
    bool unchecked = client->auth == KW_AUTH_UNCHECKED;
    if (!kw_client_idle(client))
        return false;
    if (unchecked && !is_open_to_all(call) && (!logs_in(call) || needs_password(client))) {
        kw_preauth_check(client);
        return false;
    }
    struct kw_str verdict = unchecked ? KW_STR("") : kw_written(&client->session->verdict);
    bool no_auth = kw_reply_has_code(verdict, "NOAUTH");
    if (is_open_to_all(call) || (logs_in(call) && (unchecked || no_auth)))
        kw_session_run(client, call, NULL);
    else if (no_auth && call->command->id == KW_CMD_AUTH)
        kw_client_answer(client, NULL,
                         KW_STR("-ERR wrong number of arguments for 'auth' command\r\n"));
    else if (no_auth && call->command->id != KW_CMD_HELLO)
        kw_client_answer(client, NULL, KW_STR("-NOAUTH Authentication required.\r\n"));
    else
        kw_client_answer(client, NULL, verdict);
    return true;
}

/* AUTH, HELLO, SELECT and RESET: the commands that move a client to another pool. Redis judges each
 * one. A client with dedicated links, or in a transaction, runs it there; for any other,
 * auth_check.h checks the login and the new pool's shared link answers the rest. */
#include "protocol/write.h"
#include "proxy/conn/clients/replies.h"
#include "proxy/conn/links/link_life.h"
#include "proxy/conn/session/auth_check.h"
#include "proxy/conn/session/dedicated.h"
#include "proxy/conn/session/local_command.h"
#include "proxy/conn/session/session.h"
#include "proxy/conn/session/transaction.h"

#define REPLY_WRONG_PASSWORD \
    KW_STR("-WRONGPASS invalid username-password pair or user is disabled.\r\n")

/* What is to change; a NULL ptr, a resp of 0 or a db of -1 leaves that as it is. */
struct change {
    struct kw_str user, password, name;
    bool bare;
    uint32_t resp;
    int64_t db;
};

struct move {
    struct kw_local_command local;
    struct change change;
    bool on_dedicated;
    bool keeps_link; /* that link stays the client's */
};

static struct kw_pool *new_pool(const struct move *move)
{
    const struct change *change = &move->change;
    const struct kw_pool *pool = move->local.client->pool;
    struct kw_login *login =
        change->password.ptr ? kw_login_get(pool->worker, change->user, change->password) : NULL;
    struct kw_pool *next = kw_pool_get(change->password.ptr ? login : pool->login,
                                       change->db < 0 ? pool->db : (uint32_t)change->db,
                                       change->resp ? change->resp : pool->resp);
    kw_login_unref(login);
    return next;
}

static void finish_hello(struct kw_local_command *local, struct kw_str reply)
{
    struct kw_value map = kw_value_of(reply);
    KW_SCOPED_BUF(out);
    kw_write_map(&out, map.type == '%' ? 3 : 2, (size_t)map.number / 2);
    for (int64_t i = 0; i < map.number; i += 2) {
        struct kw_value name = kw_value_next(&map.items), value = kw_value_next(&map.items);
        kw_buf_add(&out, name.raw);
        if (kw_str_is(name.text, "id"))
            kw_write_int(&out, (int64_t)local->client->id);
        else if (kw_str_is(name.text, "mode") && kw_str_is(value.text, "cluster"))
            kw_write_word(&out, "standalone");
        else
            kw_buf_add(&out, value.raw);
    }
    kw_local_command_finish(local, kw_written(&out));
}

/* On a Cluster it may have links to other nodes, and those must follow. */
static void move_dedicated_links(struct move *move, struct kw_pool *pool)
{
    struct kw_client *client = move->local.client;
    const struct kw_link *moved = client->worker->backend->replying;
    for (struct kw_link *link = client->dedicated; link; link = link->next_peer) {
        if (link == moved || !client->worker->backend->clustered)
            kw_link_note_pool(link, pool);
        else if (link->pool != pool)
            kw_client_finish(client);
    }
}

/* An OK in EXEC's array may be another command's: a script's error can add elements, and newer
 * servers leave a failed AUTH out. So a login changed in a transaction is checked again. */
static void on_rechecked(void *client, struct kw_str verdict)
{
    if (kw_reply_is_error(verdict))
        kw_client_lose(client);
}

static void on_accepted(struct kw_local_command *local, struct kw_str reply)
{
    struct move *move = (struct move *)local;
    struct kw_client *client = local->client;
    if (kw_local_command_failed(local, reply))
        return;
    struct kw_pool *pool = new_pool(move);
    if (!pool) {
        client->modes.irreversible = true;
        kw_client_close(client);
        kw_local_command_finish(local, reply);
        return;
    }
    if (move->on_dedicated)
        move_dedicated_links(move, pool);
    client->modes.irreversible |= move->keeps_link;
    client->auth = KW_AUTH_OK;
    kw_client_switch(client, pool);
    if (local->queued && move->change.password.ptr)
        kw_auth_check_ask(client, pool->login, false, on_rechecked, client);
    if (move->change.name.ptr)
        kw_name_set(&client->name, move->change.name);
    if (local->call->command->id == KW_CMD_HELLO)
        finish_hello(local, reply);
    else
        kw_local_command_finish(local, KW_REPLY_OK);
}

/* On the new pool's link the command changes nothing, and its reply is the client's. */
static void ask_new_pool(struct move *move)
{
    struct kw_local_command *local = &move->local;
    struct kw_backend_request outbound = {.bytes = local->call->raw, .slot = KW_NO_SLOT};
    if (local->call->command->id != KW_CMD_SELECT)
        outbound.bytes = KW_STR("*1\r\n$5\r\nHELLO\r\n");
    kw_route_as(new_pool(move), &outbound, &local->waiter);
}

/* The first client of a login opens its links at once, while the password is known to be good. */
static void on_checked(void *context, struct kw_str verdict)
{
    struct move *move = context;
    struct kw_pool *pool = kw_reply_is_error(verdict) ? NULL : new_pool(move);
    if (pool)
        kw_spares_warm(pool);
    if (pool && (move->local.call->command->id == KW_CMD_HELLO || !pool->link_count))
        ask_new_pool(move);
    else
        on_accepted(&move->local, verdict);
}

static void check_login(struct move *move)
{
    const struct change *change = &move->change;
    struct kw_local_command *local = &move->local;
    /* Redis would drop the link that checks logins for these. */
    if (change->user.len > KW_GUEST_BULK || change->password.len > KW_GUEST_BULK) {
        kw_local_command_finish(local, REPLY_WRONG_PASSWORD);
        return;
    }
    struct kw_login *login = kw_login_get(local->client->worker, change->user, change->password);
    kw_auth_check_ask(local->client, login, change->bare, on_checked, move);
    kw_login_unref(login);
}

/* The new user may lack the right to SELECT, so no other link of its could get to that db. */
static bool carries_db_over(const struct kw_client *client, const struct change *change)
{
    return change->password.ptr && client->pool->db &&
           !kw_str_equal(change->user, kw_client_user(client));
}

static void send_on_dedicated(struct move *move)
{
    struct kw_local_command *local = &move->local;
    struct kw_client *client = local->client;
    struct kw_backend_request outbound = {local->call->raw, 1, KW_NO_SLOT, NULL, KW_SEND_DEDICATED};
    move->on_dedicated = true;
    move->keeps_link = move->change.name.ptr || carries_db_over(client, &move->change);
    if (local->queued) {
        outbound.flags |= move->change.password.ptr ? KW_SEND_UNTRUSTED : 0;
        kw_transaction_add(client, local->call, &outbound, &local->waiter);
    } else {
        outbound.node = client->dedicated ? client->dedicated->node : NULL;
        kw_route_outbound(client, &outbound, &local->waiter);
    }
}

static bool parse_hello(const struct kw_call *call, struct change *change, struct kw_buf *error)
{
    int64_t version = 0;
    if (call->argc > 1 && !kw_str_to_int(call->argv[1], &version))
        kw_write_error(error, "ERR Protocol version is not an integer or out of range");
    else if (call->argc > 1 && version != 2 && version != 3)
        kw_write_error(error, "NOPROTO unsupported protocol version");
    change->resp = (uint32_t)version;
    for (uint32_t i = 2; i < call->argc && !kw_buf_len(error); i++) {
        struct kw_str option = call->argv[i];
        if (kw_str_is(option, "auth") && i + 2 < call->argc) {
            change->user = call->argv[++i];
            change->password = call->argv[++i];
        } else if (kw_str_is(option, "setname") && i + 1 < call->argc) {
            if (!kw_name_is_valid(change->name = call->argv[++i]))
                kw_buf_add(error, KW_REPLY_BAD_NAME);
        } else {
            kw_write_error(error, "ERR Syntax error in HELLO option '%.*s'",
                           (int)KW_MIN(option.len, (size_t)KW_GUEST_BULK), option.ptr);
        }
    }
    return !kw_buf_len(error) && !error->failed;
}

/* Returns false after writing Redis's error. */
static bool parse(const struct kw_call *call, struct change *change, struct kw_buf *error)
{
    if (call->command->id == KW_CMD_SELECT) /* kw_run_select has checked it */
        return kw_str_to_int(call->argv[1], &change->db);
    if (call->command->id == KW_CMD_HELLO)
        return parse_hello(call, change, error);
    change->bare = call->argc == 2;
    change->user = change->bare ? KW_STR("default") : call->argv[1];
    change->password = call->argv[call->argc - 1];
    if (call->argc > 3)
        kw_write_error(error, "ERR syntax error");
    return call->argc <= 3;
}

void kw_run_login(struct kw_client *client, const struct kw_call *call, struct kw_waiter *to)
{
    struct move *move = kw_local_command_new(client, call, to, sizeof *move, on_accepted);
    if (!move)
        return;
    struct kw_local_command *local = &move->local;
    KW_SCOPED_BUF(error);
    move->change.db = -1;
    if (!parse(local->call, &move->change, &error)) {
        kw_local_command_finish(local, kw_written(&error));
        return;
    }
    kw_local_command_hold(local);
    if (local->queued && move->change.db >= 0)
        client->db = (uint32_t)move->change.db;
    if (local->queued || client->dedicated || carries_db_over(client, &move->change)) {
        send_on_dedicated(move);
    } else if (move->change.password.ptr) {
        check_login(move);
    } else if (client->auth == KW_AUTH_OK) {
        ask_new_pool(move);
    } else {
        kw_local_command_finish(local, KW_STR("-NOAUTH Authentication required.\r\n"));
    }
}

void kw_run_select(struct kw_client *client, const struct kw_call *call, struct kw_waiter *to)
{
    int64_t db;
    if (kw_str_to_int(call->argv[1], &db) && db >= 0 && db <= INT32_MAX &&
        (client->transaction || db != client->db))
        kw_run_login(client, call, to);
    else
        kw_route_call(client, call, 0, to); /* it fails or changes nothing, on any link */
}

static void start_afresh(struct kw_client *client)
{
    struct kw_pool *pool = kw_preauth_pool(client->worker);
    kw_name_set(&client->name, KW_STR(""));
    kw_watch_ended(client);
    if (client->reply_mode != KW_REPLY_SKIP)
        client->reply_mode = KW_REPLY_ON;
    client->auth = KW_AUTH_UNCHECKED;
    if (pool)
        kw_client_switch(client, pool);
    else
        kw_client_close(client);
}

static void on_link_reset(struct kw_local_command *local, struct kw_str reply)
{
    struct kw_client *client = local->client;
    if (kw_reply_is_error(reply) || !client->dedicated) {
        kw_client_lose(client);
    } else {
        start_afresh(client);
        client->modes = (struct kw_modes){.redirect_target = true};
        client->dedicated->subscriptions = (struct kw_link_subscriptions){0};
        kw_link_note_pool(client->dedicated, client->pool);
    }
    kw_local_command_finish(local, reply);
}

/* A client that gets another's invalidations keeps its link, since Redis sends them there. */
void kw_run_reset(struct kw_client *client, const struct kw_call *call, struct kw_waiter *to)
{
    kw_transaction_abandon(client);
    if (!client->modes.redirect_target || !client->dedicated) {
        kw_dedicated_drop(client);
        start_afresh(client);
        kw_client_answer(client, to, KW_STR("+RESET\r\n"));
        return;
    }
    if (client->reply_mode == KW_REPLY_OFF)
        client->reply_mode = KW_REPLY_ON;
    struct kw_local_command *local =
        kw_local_command_held(client, call, to, sizeof *local, on_link_reset);
    if (local)
        kw_link_send(client->dedicated, client, call->raw, 1, &local->waiter);
}

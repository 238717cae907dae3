/* CLIENT INFO, LIST and KILL, about the proxy's clients on every worker. A line has the fields that
 * the server's own lines have, so that it parses wherever those do. */
#include "protocol/write.h"
#include "proxy/conn/session/local_command.h"
#include "proxy/conn/session/pubsub.h"
#include "proxy/conn/session/queue.h"
#include "proxy/runtime/socket.h"

enum {
    SHOWN = 128 /* bytes of an argument in an error */
};

/* Which clients a CLIENT LIST or CLIENT KILL means. */
struct client_filter {
    const struct kw_call *call; /* borrowed */
    uint64_t caller;
    bool skips_caller;
    bool old_form; /* CLIENT KILL address */
};

static const char *const test_names[] = {"id",   "type",   "user",   "addr", "laddr",
                                         "name", "maxage", "skipme", NULL};
static const char *const client_types[] = {"normal", "pubsub",  "master", "primary",
                                           "slave",  "replica", NULL};

static bool equals(struct kw_str value, const char *text)
{
    return kw_str_equal(value, kw_str_of(text ? text : ""));
}

/* `test` is one of test_names. The last line is for SKIPME, which all pass, and TYPE. */
static bool passes(const struct kw_client *client, struct kw_str test, struct kw_str value)
{
    int64_t number, age = (int64_t)(kw_now_ms(client->worker) - client->connected_ms) / 1000;
    if (kw_str_is(test, "id"))
        return kw_str_to_int(value, &number) && (uint64_t)number == client->id;
    if (kw_str_is(test, "maxage"))
        return kw_str_to_int(value, &number) && age >= number;
    if (kw_str_is(test, "user"))
        return kw_str_equal(value, kw_client_user(client));
    if (kw_str_is(test, "addr"))
        return equals(value, client->address);
    if (kw_str_is(test, "name"))
        return equals(value, client->name);
    if (kw_str_is(test, "laddr")) {
        char address[KW_ADDRESS_SIZE];
        kw_client_local_address(client, address);
        return equals(value, address);
    }
    struct kw_link_subscriptions totals = kw_pubsub_totals(client);
    bool subscribed = totals.channels + totals.patterns + totals.shards;
    return kw_str_is(test, "skipme") || kw_str_is(value, subscribed ? "pubsub" : "normal");
}

/* ID takes every number that follows it. */
static uint32_t values_after(const struct kw_call *call, uint32_t at)
{
    uint32_t count = 1;
    int64_t id;
    while (kw_str_is(call->argv[at], "id") && at + count + 1 < call->argc &&
           kw_str_to_int(call->argv[at + count + 1], &id))
        count++;
    return count;
}

static bool is_among(struct kw_str word, const char *const *names)
{
    while (*names && !kw_str_is(word, *names))
        names++;
    return *names;
}

static void check_value(struct client_filter *filter, struct kw_str test, struct kw_str value,
                        struct kw_buf *error)
{
    bool kills = filter->call->command->id == KW_CMD_CLIENT_KILL;
    int64_t number;
    bool numeric = kw_str_to_int(value, &number);
    if (kw_str_is(test, "id") && !(numeric && (number > 0 || !kills)))
        kw_write_error(error,
                       kills ? "ERR client-id should be greater than 0" : "ERR Invalid client ID");
    else if (kw_str_is(test, "maxage") && !(numeric && number > 0))
        kw_write_error(error, numeric ? "ERR maxage should be greater than 0"
                                      : "ERR maxage is not an integer or out of range");
    else if (kw_str_is(test, "type") && !is_among(value, client_types))
        kw_write_error(error, "ERR Unknown client type '%.*s'", (int)KW_MIN(value.len, SHOWN),
                       value.ptr);
    else if (kw_str_is(test, "skipme") && !kw_str_is(value, "yes") && !kw_str_is(value, "no"))
        kw_write_error(error, "ERR syntax error");
    else if (kw_str_is(test, "skipme"))
        filter->skips_caller = kw_str_is(value, "yes");
}

/* Returns false after writing Redis's error. */
static bool parse_filter(struct client_filter *filter, const struct kw_client *caller,
                         const struct kw_call *call, struct kw_buf *error)
{
    bool kills = call->command->id == KW_CMD_CLIENT_KILL, old_form = kills && call->argc == 3;
    *filter = (struct client_filter){call, caller->id, kills && !old_form, old_form};
    for (uint32_t at = 2; at < call->argc && !old_form; at += 1 + values_after(call, at)) {
        if (is_among(call->argv[at], test_names) && at + 1 < call->argc)
            check_value(filter, call->argv[at], call->argv[at + 1], error);
        else
            kw_write_error(error, "ERR syntax error");
        if (kw_buf_len(error) || error->failed)
            return false;
    }
    return true;
}

static bool filter_matches(const struct client_filter *filter, const struct kw_client *client)
{
    const struct kw_call *call = filter->call;
    if (client->state == KW_CLIENT_LINGERING ||
        (filter->skips_caller && client->id == filter->caller))
        return false;
    if (filter->old_form)
        return equals(call->argv[2], client->address);
    for (uint32_t at = 2, count; at < call->argc; at += 1 + count) {
        bool passed = false;
        count = values_after(call, at);
        for (uint32_t i = 1; i <= count && !passed; i++)
            passed = passes(client, call->argv[at], call->argv[at + i]);
        if (!passed)
            return false;
    }
    return true;
}

struct line {
    uint64_t id;
    size_t start, len;
};

struct client_list {
    struct kw_local_command local;
    struct kw_broadcast broadcast;
    struct client_filter filter;
    struct kw_buf model; /* one of the server's lines */
    struct kw_buf text, lines;
    int64_t killed;
};

static void write_flags(struct kw_buf *out, const struct kw_client *client,
                        const struct kw_link_subscriptions *totals)
{
    const struct {
        bool set;
        char letter;
    } flags[] = {
        {client->modes.monitoring, 'O'},
        {totals->channels + totals->patterns + totals->shards > 0, 'P'},
        {client->transaction, 'x'},
        {client->modes.blocked, 'b'},
        {client->modes.tracking, 't'},
        {client->state != KW_CLIENT_OPEN, 'c'},
        {client->local_socket, 'U'},
    };
    size_t start = kw_buf_len(out);
    for (size_t i = 0; i < KW_COUNT(flags); i++)
        if (flags[i].set)
            kw_buf_add(out, (struct kw_str){&flags[i].letter, 1});
    if (kw_buf_len(out) == start)
        kw_buf_add(out, KW_STR("N"));
}

static void write_line(struct kw_buf *out, const struct kw_client *client, bool calling,
                       struct kw_str model)
{
    struct kw_link_subscriptions totals = kw_pubsub_totals(client);
    int64_t now = (int64_t)kw_now_ms(client->worker);
    int64_t redirect = client->session ? (int64_t)client->session->redirect_id : 0;
    size_t unsent = kw_buf_len(&client->out) + client->held_bytes;
    const char *command = client->last_command ? client->last_command->name : "NULL";
    char local_address[KW_ADDRESS_SIZE];
    kw_client_local_address(client, local_address);
    const struct field {
        const char *name;
        int64_t number;
        const char *text; /* instead of the number */
    } fields[] = {
        {"id", (int64_t)client->id, NULL},
        {"addr", 0, client->address},
        {"laddr", 0, local_address},
        {"fd", client->socket ? client->socket->fd : -1, NULL},
        {"name", 0, client->name ? client->name : ""},
        {"age", (now - (int64_t)client->connected_ms) / 1000, NULL},
        {"idle", (now - (int64_t)client->active_ms) / 1000, NULL},
        {"db", client->pool->db, NULL},
        {"sub", totals.channels, NULL},
        {"psub", totals.patterns, NULL},
        {"ssub", totals.shards, NULL},
        {"multi", client->transaction ? client->transaction->length : -1, NULL},
        {"watch", client->modes.watching, NULL},
        {"qbuf", (int64_t)(calling ? client->upcoming.len : kw_buf_len(&client->in)), NULL},
        {"omem", (int64_t)unsent, NULL},
        {"tot-mem", (int64_t)(sizeof *client + client->in.capacity + client->out.capacity), NULL},
        {"events", 0, client->socket && client->socket->wants_write ? "rw" : "r"},
        {"cmd", 0, command},
        {"user", 0, kw_client_user(client).ptr},
        {"redir", client->modes.tracking ? redirect : -1, NULL},
        {"resp", kw_client_resp(client), NULL},
        {"lib-name", 0, client->library ? client->library : ""},
        {"lib-ver", 0, client->library_version ? client->library_version : ""},
        {"capa", 0, ""},
    };
    while (model.len) {
        struct kw_str pair = kw_str_cut(&model, ' '), name = kw_str_cut(&pair, '=');
        const struct field *field = fields, *end = fields + KW_COUNT(fields);
        while (field < end && !kw_str_equal(name, kw_str_of(field->name)))
            field++;
        kw_buf_add(out, name);
        kw_buf_add(out, KW_STR("="));
        if (kw_str_is(name, "flags"))
            write_flags(out, client, &totals);
        else if (field < end && field->text)
            kw_buf_add(out, kw_str_of(field->text));
        else
            kw_buf_printf(out, "%lld", field < end ? (long long)field->number : 0);
        kw_buf_add(out, model.len ? KW_STR(" ") : KW_STR("\n"));
    }
}

static void finish(struct client_list *list, struct kw_str reply)
{
    kw_buf_free(&list->model);
    kw_buf_free(&list->text);
    kw_buf_free(&list->lines);
    kw_local_command_finish(&list->local, reply);
}

static void list_client(struct client_list *list, const struct kw_client *client)
{
    struct line line = {client->id, kw_buf_len(&list->text), 0};
    write_line(&list->text, client, client->id == list->filter.caller, kw_buf_str(&list->model));
    line.len = kw_buf_len(&list->text) - line.start;
    kw_buf_add(&list->lines, (struct kw_str){(const char *)&line, sizeof line});
}

static void list_clients(struct kw_broadcast *broadcast, struct kw_worker *worker)
{
    struct client_list *list = KW_CONTAINER(broadcast, struct client_list, broadcast);
    for (const struct kw_client *client = worker->clients; client; client = client->hh.next)
        if (filter_matches(&list->filter, client))
            list_client(list, client);
}

static int by_id(const void *a, const void *b)
{
    uint64_t first = ((const struct line *)a)->id, second = ((const struct line *)b)->id;
    return (first > second) - (first < second);
}

static void send_list(struct kw_broadcast *broadcast)
{
    struct client_list *list = KW_CONTAINER(broadcast, struct client_list, broadcast);
    struct line *lines = (struct line *)list->lines.data;
    size_t count = kw_buf_len(&list->lines) / sizeof *lines;
    KW_SCOPED_BUF(sorted);
    KW_SCOPED_BUF(reply);
    if (count)
        qsort(lines, count, sizeof *lines, by_id);
    for (size_t i = 0; i < count; i++)
        kw_buf_add(&sorted, (struct kw_str){list->text.data + lines[i].start, lines[i].len});
    kw_write_text(&reply, kw_client_resp(list->local.client), kw_buf_str(&sorted));
    reply.failed |= sorted.failed || list->text.failed || list->lines.failed;
    finish(list, kw_written(&reply));
}

static void kill_clients(struct kw_broadcast *broadcast, struct kw_worker *worker)
{
    struct client_list *list = KW_CONTAINER(broadcast, struct client_list, broadcast);
    struct kw_client *client, *next;
    HASH_ITER (hh, worker->clients, client, next) {
        if (!filter_matches(&list->filter, client))
            continue;
        list->killed++;
        if (client->id == list->filter.caller)
            kw_client_finish(client);
        else
            kw_client_close(client);
    }
}

static void send_count(struct kw_broadcast *broadcast)
{
    struct client_list *list = KW_CONTAINER(broadcast, struct client_list, broadcast);
    KW_SCOPED_BUF(reply);
    if (!list->filter.old_form)
        kw_write_int(&reply, list->killed);
    else
        kw_buf_add(&reply, list->killed ? KW_REPLY_OK : KW_STR("-ERR No such client\r\n"));
    finish(list, kw_written(&reply));
}

static void on_allowed(struct kw_local_command *local, struct kw_str reply)
{
    struct client_list *list = (struct client_list *)local;
    enum kw_command_id id = local->call->command->id;
    KW_SCOPED_BUF(error);
    if (kw_local_command_failed(local, reply))
        return;
    if (!parse_filter(&list->filter, local->client, local->call, &error)) {
        finish(list, kw_written(&error));
        return;
    }
    struct kw_str lines = kw_value_of(reply).text;
    kw_buf_add(&list->model, kw_str_cut(&lines, '\n'));
    if (id == KW_CMD_CLIENT_INFO) {
        list_client(list, local->client);
        send_list(&list->broadcast);
        return;
    }
    list->broadcast.visit = id == KW_CMD_CLIENT_KILL ? kill_clients : list_clients;
    list->broadcast.done = id == KW_CMD_CLIENT_KILL ? send_count : send_list;
    kw_broadcast_start(&list->broadcast, local->client->worker);
}

void kw_run_client_list(struct kw_client *client, const struct kw_call *call, struct kw_waiter *to)
{
    struct client_list *list = kw_local_command_held(client, call, to, sizeof *list, on_allowed);
    if (!list)
        return;
    struct kw_local_command *local = &list->local;
    const struct kw_str *argv = call->argv;
    uint32_t user_at = kw_call_find(call, 2, "user");
    if (call->command->id != KW_CMD_CLIENT_KILL)
        KW_LOCAL_COMMAND_SEND(local, argv[0], argv[1]);
    else if (user_at && user_at % 2 == 0 && user_at + 1 < call->argc) /* it may not exist */
        KW_LOCAL_COMMAND_SEND(local, argv[0], argv[1], KW_STR("ID"), KW_NOBODY, argv[user_at],
                              argv[user_at + 1]);
    else
        KW_LOCAL_COMMAND_SEND(local, argv[0], argv[1], KW_STR("ID"), KW_NOBODY);
}

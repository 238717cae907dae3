/* Runs KEYWEIR commands and INFO keyweir, once Redis has confirmed the right to. */
#include "proxy/pipeline/admin.h"

#include "protocol/write.h"
#include "proxy/conn/clients/hooks.h"
#include "proxy/conn/cluster/fanout.h"
#include "proxy/conn/session/local_command.h"
#include "proxy/pipeline/feature.h"
#include "proxy/pipeline/render.h"

enum {
    SHOWN = 64 /* bytes of an argument in an error */
};

struct admin_call {
    struct kw_local_command local;
    struct kw_admin_request request;
};

void kw_admin_finish(struct kw_admin_request *request)
{
    __attribute__((cleanup(kw_buf_free))) struct kw_buf reply = request->reply;
    kw_local_command_finish(&KW_CONTAINER(request, struct admin_call, request)->local,
                            kw_written(&reply));
}

void kw_admin_reply(struct kw_admin_request *request, struct kw_str reply)
{
    kw_buf_add(&request->reply, reply);
    kw_admin_finish(request);
}

void kw_admin_answer(struct kw_admin_request *request, const struct kw_report *report)
{
    kw_render_resp(&request->reply, request->resp, report);
    kw_admin_finish(request);
}

bool kw_admin_count(struct kw_admin_request *request, uint32_t index, size_t *count)
{
    int64_t number;
    if (index >= request->argc)
        return true;
    if (kw_str_to_int(request->argv[index], &number) && number >= 0) {
        *count = (size_t)number;
        return true;
    }
    kw_admin_reply(request, KW_STR("-ERR the count must be a whole number, 0 or more\r\n"));
    return false;
}

static const struct kw_admin_command *command_named(struct kw_str name)
{
    for (const struct kw_feature *const *feature = kw_features; *feature; feature++)
        for (const struct kw_admin_command *row = (*feature)->commands; row && row->name; row++)
            if (kw_str_is(name, row->name))
                return row;
    return NULL;
}

static void run_subcommand(struct kw_admin_request *request, const struct kw_call *call)
{
    struct kw_str name = call->argc > 1 ? call->argv[1] : KW_STR("help");
    const struct kw_admin_command *command = command_named(name);
    request->argv = call->argv + KW_MIN(call->argc, 2U);
    request->argc = call->argc - KW_MIN(call->argc, 2U);
    if (command && request->argc >= command->least_arguments &&
        request->argc <= command->most_arguments) {
        command->run(request);
        return;
    }
    KW_SCOPED_BUF(shown);
    kw_buf_add_escaped(&shown, (struct kw_str){name.ptr, KW_MIN(name.len, (size_t)SHOWN)});
    if (command)
        kw_write_error(&request->reply, "ERR wrong number of arguments; the form is KEYWEIR %s %s",
                       command->name, command->usage);
    else
        kw_write_error(&request->reply, "ERR unknown subcommand '%.*s'. Try KEYWEIR HELP.",
                       (int)kw_buf_len(&shown), kw_buf_str(&shown).ptr);
    kw_admin_finish(request);
}

static void send_info(void *context, struct kw_report *report)
{
    struct kw_admin_request *request = context;
    __attribute__((cleanup(kw_buf_free))) struct kw_buf text = request->reply;
    request->reply = (struct kw_buf){0};
    kw_render_info(&text, report);
    kw_write_text(&request->reply, request->resp, kw_buf_str(&text));
    request->reply.failed |= text.failed;
    kw_admin_finish(request);
}

void kw_admin_info(struct kw_admin_request *request)
{
    kw_report_info(request->worker, request->argv, request->argc, send_info, request);
}

static void on_right_checked(struct kw_local_command *local, struct kw_str reply)
{
    struct kw_admin_request *request = &((struct admin_call *)local)->request;
    if (kw_reply_is_error(reply)) {
        kw_buf_clear(&request->reply);
        kw_admin_reply(request,
                       kw_reply_has_code(reply, "NOPERM")
                           ? KW_STR("-NOPERM keyweir's own commands need a login with the right to "
                                    "@admin commands\r\n")
                           : reply);
    } else if (local->call->command->id == KW_CMD_INFO) {
        kw_admin_info(request);
    } else {
        run_subcommand(request, local->call);
    }
}

/* SLOWLOG LEN is in @admin, costs nothing and changes nothing. */
static void check_right(struct kw_local_command *local)
{
    local->then = on_right_checked;
    KW_LOCAL_COMMAND_SEND(local, KW_STR("SLOWLOG"), KW_STR("LEN"));
}

void kw_admin_check(struct kw_admin_request *request)
{
    request->unchecked = false;
    check_right(&KW_CONTAINER(request, struct admin_call, request)->local);
}

static struct kw_local_command *start(struct kw_client *client, const struct kw_call *call,
                                      struct kw_waiter *to)
{
    struct admin_call *admin = kw_local_command_new(client, call, to, sizeof *admin, NULL);
    if (!admin)
        return NULL;
    admin->request = (struct kw_admin_request){
        .worker = client->worker, .client = client, .resp = kw_client_resp(client)};
    kw_local_command_hold(&admin->local);
    return &admin->local;
}

void kw_admin_run(struct kw_client *client, const struct kw_call *call, struct kw_waiter *to)
{
    struct kw_local_command *local = start(client, call, to);
    if (!local)
        return;
    if (local->queued || call->argc < 3 || call->argc > 4 || !kw_str_is(call->argv[1], "job"))
        return check_right(local);
    ((struct admin_call *)local)->request.unchecked = true;
    run_subcommand(&((struct admin_call *)local)->request, local->call);
}

static void ask_redis(struct kw_client *client, const struct kw_call *call, struct kw_waiter *to)
{
    if (client->worker->backend->clustered && !client->transaction)
        kw_fanout_info(client, call, to);
    else
        kw_route_call(client, call, 0, to);
}

static void on_redis_info(struct kw_local_command *local, struct kw_str reply)
{
    if (kw_local_command_failed(local, reply))
        return;
    kw_buf_add(&((struct admin_call *)local)->request.reply, kw_value_of(reply).text);
    check_right(local);
}

void kw_info_run(struct kw_client *client, const struct kw_call *call, struct kw_waiter *to)
{
    if (!kw_call_find(call, 1, "keyweir")) {
        ask_redis(client, call, to);
        return;
    }
    struct kw_local_command *local = start(client, call, to);
    if (local && (call->argc == 2 || local->queued)) {
        check_right(local);
    } else if (local) {
        local->then = on_redis_info;
        ask_redis(client, call, &local->waiter);
    }
}

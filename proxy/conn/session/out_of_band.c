/* Commands that end or look into what other commands are stuck behind. Each goes on a new link in
 * db 0: a shared one may be the very one that is stuck, and a busy Redis refuses SELECT. */
#include "protocol/write.h"
#include "proxy/conn/session/local_command.h"

struct out_of_band {
    struct kw_local_command local;
    uint32_t pending;
    struct kw_buf reply;
};

static void leave(struct out_of_band *command)
{
    if (--command->pending)
        return;
    __attribute__((cleanup(kw_buf_free))) struct kw_buf reply = command->reply;
    kw_local_command_finish(&command->local,
                            kw_buf_len(&reply) ? kw_written(&reply) : KW_REPLY_UNREACHABLE);
}

/* On a Cluster, the node that had something to kill gives the answer. */
static void on_reply(struct kw_local_command *local, struct kw_str reply)
{
    struct out_of_band *command = (struct out_of_band *)local;
    struct kw_str best = kw_buf_str(&command->reply);
    struct kw_link *link = local->client->worker->backend->replying;
    if (!best.len || kw_reply_has_code(best, "NOTBUSY") ||
        (kw_reply_is_error(best) && !kw_reply_is_error(reply))) {
        kw_buf_clear(&command->reply);
        kw_buf_add(&command->reply, reply);
    }
    if (link && link->context == command)
        kw_link_close(link);
    leave(command);
}

void kw_run_out_of_band(struct kw_client *client, const struct kw_call *call, struct kw_waiter *to)
{
    static const struct kw_link_owner owner = {0};
    struct kw_worker *worker = client->worker;
    if (worker->backend->clustered && call->command->id == KW_CMD_SHUTDOWN) {
        kw_client_answer(client, to,
                         KW_STR("-UNSUPPORTED keyweir does not shut a Cluster down; connect to "
                                "each node itself\r\n"));
        return;
    }
    if (client->transaction || (client->dedicated && !worker->backend->clustered)) {
        kw_route_call(client, call, 0, to);
        return;
    }
    struct out_of_band *command =
        kw_local_command_held(client, call, to, sizeof *command, on_reply);
    if (!command)
        return;
    command->pending = 1;
    struct kw_pool *pool = kw_pool_get(client->pool->login, 0, client->pool->resp);
    for (struct kw_node *node = NULL; (node = kw_backend_next_primary(worker, node));) {
        struct kw_link *link = kw_link_open(pool, node, &owner, command);
        command->pending += link != NULL;
        if (link) {
            link->out_of_band = true;
            kw_link_send(link, NULL, call->raw, 1, &command->local.waiter);
        }
    }
    leave(command);
}

#include "proxy/conn/session/local_command.h"

#include "protocol/write.h"
#include "proxy/conn/session/queue.h"
#include "proxy/conn/session/transaction.h"

static void on_reply(struct kw_waiter *waiter, struct kw_str reply)
{
    struct kw_local_command *local = KW_CONTAINER(waiter, struct kw_local_command, waiter);
    local->then(local, reply);
}

void *kw_local_command_new(struct kw_client *client, const struct kw_call *call,
                           struct kw_waiter *to, size_t size, kw_local_command_fn *then)
{
    struct kw_local_command *local = calloc(1, size);
    if (!local || !(local->call = kw_call_copy(call))) {
        free(local);
        kw_client_answer(client, to, KW_REPLY_NO_MEMORY);
        return NULL;
    }
    local->waiter.done = on_reply;
    local->then = then;
    local->client = client;
    local->to = kw_client_reply_slot(client, to);
    local->queued = kw_transaction_is_queuing(client);
    return local;
}

void kw_local_command_hold(struct kw_local_command *local)
{
    if (local->queued) {
        local->client->transaction->isolated = true;
    } else {
        local->holds = true;
        kw_client_hold(local->client);
    }
}

void *kw_local_command_held(struct kw_client *client, const struct kw_call *call,
                            struct kw_waiter *to, size_t size, kw_local_command_fn *then)
{
    struct kw_local_command *local = kw_local_command_new(client, call, to, size, then);
    if (local)
        kw_local_command_hold(local);
    return local;
}

void kw_local_command_finish(struct kw_local_command *local, struct kw_str reply)
{
    kw_waiter_done(local->to, reply);
    if (local->holds)
        kw_client_release(local->client);
    free(local->call);
    free(local);
}

bool kw_local_command_failed(struct kw_local_command *local, struct kw_str reply)
{
    if (!kw_reply_is_error(reply))
        return false;
    kw_local_command_finish(local, reply);
    return true;
}

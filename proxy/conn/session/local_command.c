#include "proxy/conn/session/local_command.h"

#include "protocol/write.h"
#include "proxy/conn/session/transaction.h"

static void on_reply(struct kw_waiter *waiter, struct kw_str reply)
{
    struct kw_local_command *errand = KW_CONTAINER(waiter, struct kw_local_command, waiter);
    errand->then(errand, reply);
}

void *kw_local_command_new(struct kw_client *client, const struct kw_call *call,
                           struct kw_waiter *to, size_t size, kw_local_command_fn *then)
{
    struct kw_local_command *errand = calloc(1, size);
    if (!errand || !(errand->call = kw_call_copy(call))) {
        free(errand);
        kw_client_answer(client, to, KW_REPLY_NO_MEMORY);
        return NULL;
    }
    errand->waiter.done = on_reply;
    errand->then = then;
    errand->client = client;
    errand->to = kw_client_reply_slot(client, to);
    errand->queued = kw_transaction_is_queuing(client);
    return errand;
}

void kw_local_command_hold(struct kw_local_command *errand)
{
    if (errand->queued) {
        kw_transaction_isolate(errand->client);
    } else {
        errand->holds = true;
        kw_client_hold(errand->client);
    }
}

void kw_local_command_send(struct kw_local_command *errand, const struct kw_str *argv,
                           uint32_t argc)
{
    struct kw_call *call = kw_call_new(argv, argc);
    if (call)
        kw_route_call(errand->client, call, 0, &errand->waiter);
    else
        kw_waiter_done(&errand->waiter, KW_REPLY_NO_MEMORY);
    free(call);
}

void kw_local_command_finish(struct kw_local_command *errand, struct kw_str reply)
{
    kw_waiter_done(errand->to, reply);
    if (errand->holds)
        kw_client_release(errand->client);
    free(errand->call);
    free(errand);
}

bool kw_local_command_failed(struct kw_local_command *errand, struct kw_str reply)
{
    if (!kw_reply_is_error(reply))
        return false;
    kw_local_command_finish(errand, reply);
    return true;
}

#include "proxy/conn/links/route.h"

#include "protocol/slot.h"
#include "protocol/write.h"
#include "proxy/conn/clients/replies.h"
#include "proxy/conn/cluster/fanout.h"
#include "proxy/conn/links/order.h"
#include "proxy/conn/session/session.h"
#include "proxy/conn/session/transaction.h"

bool kw_backend_request_of(const struct kw_worker *worker, const struct kw_call *call,
                           struct kw_backend_request *outbound)
{
    uint32_t flags = call->command->flags;
    *outbound = (struct kw_backend_request){
        .bytes = call->raw, .slot = KW_NO_SLOT, .flags = kw_send_flags(flags)};
    if (!worker->backend->clustered)
        return true;
    struct kw_keys keys = flags & KW_ROUTE_ONLY ? kw_call_routing_keys(call) : kw_call_keys(call);
    for (uint32_t i = 0; i < kw_keys_count(keys); i++) {
        int slot = kw_key_slot(call->argv[kw_keys_at(keys, i)]);
        if (i && slot != outbound->slot)
            return false;
        outbound->slot = slot;
        outbound->flags |= i ? KW_SEND_MANY_KEYS : 0;
    }
    return true;
}

static void send_outbound(struct kw_pool *pool, struct kw_client *client,
                          const struct kw_backend_request *outbound, struct kw_waiter *waiter)
{
    struct kw_inflight *inflight = NULL;
    if (KW_LIKELY(pool))
        inflight = kw_inflight_new(pool->worker, client, waiter, outbound->bytes.len,
                                   KW_MAX(outbound->replies, 1U));
    if (KW_UNLIKELY(!inflight)) {
        kw_waiter_done(waiter, KW_REPLY_NO_MEMORY);
        return;
    }
    inflight->slot = outbound->slot;
    inflight->node = outbound->node;
    inflight->flags = outbound->flags | (outbound->node ? KW_INFLIGHT_FIXED : 0);
    if (KW_UNLIKELY(client && outbound->bytes.len > KW_LARGEST_SHARED_REQUEST) &&
        !client->transaction)
        inflight->flags |= KW_SEND_DEDICATED;
    kw_order_send(pool, inflight, outbound->bytes.ptr);
}

void kw_route_outbound(struct kw_client *client, const struct kw_backend_request *outbound,
                       struct kw_waiter *waiter)
{
    send_outbound(client->pool, client, outbound, waiter);
}

void kw_route_as(struct kw_pool *pool, const struct kw_backend_request *outbound,
                 struct kw_waiter *waiter)
{
    send_outbound(pool, NULL, outbound, waiter);
}

struct kw_link *kw_route_link(struct kw_client *client, int slot)
{
    return client->transaction ? NULL : kw_order_link(client, slot, KW_SEND_WRITES);
}

void kw_route_call(struct kw_client *client, const struct kw_call *call, uint32_t flags,
                   struct kw_waiter *to)
{
    struct kw_backend_request outbound;
    if (KW_UNLIKELY(!kw_backend_request_of(client->worker, call, &outbound))) {
        kw_client_answer(client, to, KW_REPLY_CROSSSLOT);
        return;
    }
    outbound.flags |= flags;
    if (KW_UNLIKELY(kw_transaction_is_queuing(client))) {
        kw_transaction_add(client, call, &outbound, to);
    } else {
        outbound.flags |= KW_SEND_CALL;
        kw_route_outbound(client, &outbound, kw_client_reply_slot(client, to));
    }
}

void kw_route_arguments(struct kw_client *client, const struct kw_str *argv, uint32_t argc,
                        struct kw_waiter *to)
{
    struct kw_call *call = kw_call_new(argv, argc);
    if (call)
        kw_route_call(client, call, 0, to);
    else
        kw_client_answer(client, to, KW_REPLY_NO_MEMORY);
    free(call);
}

__attribute__((noinline)) static bool start_run(struct kw_client *client, struct kw_str command,
                                                bool script)
{
    struct kw_link *link = kw_order_link(client, KW_NO_SLOT, script ? KW_SEND_SCRIPT : 0);
    struct kw_inflight *run =
        link ? kw_inflight_new(client->worker, client, NULL, command.len, 1) : NULL;
    if (KW_UNLIKELY(!run || !kw_buf_reserve(&link->out, command.len))) {
        if (run)
            kw_free_list_give(&client->worker->inflight_entries, run);
        return false;
    }
    kw_client_expect(client);
    kw_link_append(link, run, command.ptr);
    link->run_client = client;
    client->run_link = link;
    return true;
}

/* The fast path: one more command in the run that the client has open on its link. */
static inline bool extend_run(struct kw_client *client, struct kw_str command, bool script)
{
    struct kw_link *link = client->run_link;
    if (!link || (script && link->group == KW_GROUP_COMMON) ||
        link->out.capacity - link->out.tail <= command.len)
        return false;
    struct kw_inflight *run = link->last;
    memcpy(link->out.data + link->out.tail, command.ptr, command.len);
    link->out.tail += command.len;
    run->bytes += command.len;
    run->replies++;
    run->commands++;
    kw_client_expect(client);
    return true;
}

void kw_route(struct kw_client *client, const struct kw_call *call, struct kw_waiter *to)
{
    const struct kw_backend *backend = client->worker->backend;
    uint32_t flags = call->command->flags;
    if (KW_UNLIKELY(flags & (KW_SESSION | KW_MAY_BLOCK)) && kw_session_run(client, call, to))
        return;
    if (KW_UNLIKELY(backend->clustered)) {
        if (!kw_fanout_run(client, call, to))
            kw_route_call(client, call, 0, to);
    } else if (KW_LIKELY(kw_client_takes_direct(client, to) &&
                         call->raw.len <= KW_LARGEST_SHARED_REQUEST) &&
               (extend_run(client, call->raw, flags & KW_SCRIPT) ||
                start_run(client, call->raw, flags & KW_SCRIPT))) {
        if (flags & KW_WRITES)
            client->wrote |= kw_node_bit(backend->primary);
        if (KW_UNLIKELY(flags & KW_UNTRUSTED)) {
            client->run_link->last->flags |= KW_SEND_UNTRUSTED;
            client->run_link->batch_flags |= KW_SEND_UNTRUSTED;
        }
    } else {
        kw_route_call(client, call, 0, to);
    }
}

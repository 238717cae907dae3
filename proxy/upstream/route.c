#include "proxy/upstream/route.h"

#include "protocol/slot.h"
#include "protocol/write.h"
#include "proxy/clients/replies.h"
#include "proxy/cluster/fanout.h"
#include "proxy/session/session.h"
#include "proxy/session/transaction.h"
#include "proxy/upstream/order.h"

bool kw_parcel_of(const struct kw_worker *worker, const struct kw_call *call,
                  struct kw_parcel *parcel)
{
    uint32_t flags = call->command->flags;
    *parcel =
        (struct kw_parcel){.bytes = call->raw, .slot = KW_NO_SLOT, .flags = kw_parcel_flags(flags)};
    if (!worker->backend.clustered)
        return true;
    struct kw_keys keys = flags & KW_ROUTE_ONLY ? kw_call_routing_keys(call) : kw_call_keys(call);
    for (uint32_t i = 0; i < kw_keys_count(keys); i++) {
        int slot = kw_key_slot(call->argv[kw_keys_at(keys, i)]);
        if (i && slot != parcel->slot)
            return false;
        parcel->slot = slot;
        parcel->flags |= i ? KW_PARCEL_MANY_KEYS : 0;
    }
    return true;
}

static void send_parcel(struct kw_lane *lane, struct kw_client *client,
                        const struct kw_parcel *parcel, struct kw_waiter *waiter)
{
    struct kw_exchange *exchange = NULL;
    if (KW_LIKELY(lane))
        exchange = kw_exchange_new(lane->worker, client, waiter, parcel->bytes.len,
                                   KW_MAX(parcel->replies, 1U));
    if (KW_UNLIKELY(!exchange)) {
        kw_waiter_done(waiter, KW_REPLY_NO_MEMORY);
        return;
    }
    exchange->slot = parcel->slot;
    exchange->node = parcel->node;
    exchange->flags = parcel->flags | (parcel->node ? KW_EXCHANGE_FIXED : 0);
    if (KW_UNLIKELY(client && parcel->bytes.len > KW_LARGEST_SHARED_PARCEL) && !client->transaction)
        exchange->flags |= KW_PARCEL_OWN_LINK;
    kw_order_send(lane, exchange, parcel->bytes.ptr);
}

void kw_route_parcel(struct kw_client *client, const struct kw_parcel *parcel,
                     struct kw_waiter *waiter)
{
    send_parcel(client->lane, client, parcel, waiter);
}

void kw_route_as(struct kw_lane *lane, const struct kw_parcel *parcel, struct kw_waiter *waiter)
{
    send_parcel(lane, NULL, parcel, waiter);
}

struct kw_link *kw_route_link(struct kw_client *client, int slot)
{
    return client->transaction ? NULL : kw_order_link(client, slot, KW_PARCEL_WRITES);
}

void kw_route_call(struct kw_client *client, const struct kw_call *call, uint32_t flags,
                   struct kw_waiter *to)
{
    struct kw_parcel parcel;
    if (KW_UNLIKELY(!kw_parcel_of(client->worker, call, &parcel))) {
        kw_client_answer(client, to, KW_REPLY_CROSSSLOT);
        return;
    }
    parcel.flags |= flags;
    if (KW_UNLIKELY(kw_transaction_is_queuing(client))) {
        kw_transaction_add(client, call, &parcel, to);
    } else {
        parcel.flags |= KW_PARCEL_CALL;
        kw_route_parcel(client, &parcel, kw_client_place(client, to));
    }
}

__attribute__((noinline)) static bool start_run(struct kw_client *client, struct kw_str command,
                                                bool script)
{
    struct kw_link *link = kw_order_link(client, KW_NO_SLOT, script ? KW_PARCEL_SCRIPT : 0);
    struct kw_exchange *run =
        link ? kw_exchange_new(client->worker, client, NULL, command.len, 1) : NULL;
    if (KW_UNLIKELY(!run || !kw_buf_reserve(&link->out, command.len))) {
        if (run)
            kw_pool_give(&client->worker->exchanges, run);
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
    if (!link || (script && link->track == KW_TRACK_COMMON) ||
        link->out.capacity - link->out.tail <= command.len)
        return false;
    struct kw_exchange *run = link->last;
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
    const struct kw_backend *backend = &client->worker->backend;
    uint32_t flags = call->command->flags;
    if (KW_UNLIKELY(flags & (KW_SESSION | KW_MAY_BLOCK)) && kw_session_run(client, call, to))
        return;
    if (KW_UNLIKELY(backend->clustered)) {
        if (!kw_fanout_run(client, call, to))
            kw_route_call(client, call, 0, to);
    } else if (KW_LIKELY(kw_client_takes_direct(client, to) &&
                         call->raw.len <= KW_LARGEST_SHARED_PARCEL) &&
               (extend_run(client, call->raw, flags & KW_SCRIPT) ||
                start_run(client, call->raw, flags & KW_SCRIPT))) {
        if (flags & KW_WRITES)
            client->wrote |= kw_node_bit(backend->primary);
        if (KW_UNLIKELY(flags & KW_UNTRUSTED)) {
            client->run_link->last->flags |= KW_PARCEL_UNTRUSTED;
            client->run_link->batch_flags |= KW_PARCEL_UNTRUSTED;
        }
    } else {
        kw_route_call(client, call, 0, to);
    }
}

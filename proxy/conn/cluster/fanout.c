#include "proxy/conn/cluster/fanout.h"

#include "protocol/slot.h"
#include "protocol/write.h"
#include "proxy/conn/cluster/topology.h"
#include "proxy/conn/session/transaction.h"

enum spread {
    ONE_NODE,
    BY_SLOT,
    TO_PRIMARIES,
    TO_ALL_NODES, /* settings, which a replica must have when it takes over */
    SCANNING
};

static const struct fanout {
    enum spread spread;
    kw_merge_fn *merge;
} fanouts[KW_CMD_COUNT] = {
    [KW_CMD_MGET] = {BY_SLOT, kw_merge_in_key_order},
    [KW_CMD_MSET] = {BY_SLOT, kw_merge_first},
    [KW_CMD_DEL] = {BY_SLOT, kw_merge_sum},
    [KW_CMD_UNLINK] = {BY_SLOT, kw_merge_sum},
    [KW_CMD_EXISTS] = {BY_SLOT, kw_merge_sum},
    [KW_CMD_TOUCH] = {BY_SLOT, kw_merge_sum},
    [KW_CMD_SCAN] = {SCANNING, NULL},
    [KW_CMD_KEYS] = {TO_PRIMARIES, kw_merge_arrays},
    [KW_CMD_DBSIZE] = {TO_PRIMARIES, kw_merge_sum},
    [KW_CMD_RANDOMKEY] = {TO_PRIMARIES, kw_merge_random},
    [KW_CMD_FLUSHDB] = {TO_PRIMARIES, kw_merge_first},
    [KW_CMD_FLUSHALL] = {TO_PRIMARIES, kw_merge_first},
    [KW_CMD_SCRIPT_LOAD] = {TO_PRIMARIES, kw_merge_first},
    [KW_CMD_SCRIPT_FLUSH] = {TO_PRIMARIES, kw_merge_first},
    [KW_CMD_SCRIPT_EXISTS] = {TO_PRIMARIES, kw_merge_all_true},
    [KW_CMD_FUNCTION_LOAD] = {TO_PRIMARIES, kw_merge_first},
    [KW_CMD_FUNCTION_DELETE] = {TO_PRIMARIES, kw_merge_first},
    [KW_CMD_FUNCTION_FLUSH] = {TO_PRIMARIES, kw_merge_first},
    [KW_CMD_FUNCTION_RESTORE] = {TO_PRIMARIES, kw_merge_first},
    [KW_CMD_PUBSUB_SHARDCHANNELS] = {TO_PRIMARIES, kw_merge_arrays},
    [KW_CMD_PUBSUB_SHARDNUMSUB] = {TO_PRIMARIES, kw_merge_sum_each},
    [KW_CMD_SAVE] = {TO_PRIMARIES, kw_merge_first},
    [KW_CMD_BGSAVE] = {TO_PRIMARIES, kw_merge_first},
    [KW_CMD_BGREWRITEAOF] = {TO_PRIMARIES, kw_merge_first},
    [KW_CMD_MEMORY_PURGE] = {TO_PRIMARIES, kw_merge_first},
    [KW_CMD_SLOWLOG_GET] = {TO_PRIMARIES, kw_merge_arrays},
    [KW_CMD_SLOWLOG_LEN] = {TO_PRIMARIES, kw_merge_sum},
    [KW_CMD_SLOWLOG_RESET] = {TO_PRIMARIES, kw_merge_first},
    [KW_CMD_CLIENT_PAUSE] = {TO_PRIMARIES, kw_merge_first},
    [KW_CMD_CONFIG_RESETSTAT] = {TO_PRIMARIES, kw_merge_first},
    [KW_CMD_CONFIG_SET] = {TO_ALL_NODES, kw_merge_first},
    [KW_CMD_CONFIG_REWRITE] = {TO_ALL_NODES, kw_merge_first},
    [KW_CMD_ACL_SETUSER] = {TO_ALL_NODES, kw_merge_first},
    [KW_CMD_ACL_DELUSER] = {TO_ALL_NODES, kw_merge_first},
    [KW_CMD_ACL_SAVE] = {TO_ALL_NODES, kw_merge_first},
    [KW_CMD_ACL_LOAD] = {TO_ALL_NODES, kw_merge_first},
};

bool kw_fanout_has_map(const struct kw_worker *worker)
{
    return !kw_topology_is_wanted(worker) && kw_backend_next_primary(worker, NULL);
}

static bool is_primary(const struct kw_node *node)
{
    return node->slots;
}

static bool is_member(const struct kw_node *node)
{
    return node->slots || node->replica_of;
}

struct kw_merger *kw_fanout_send(struct kw_client *client, const struct kw_call *call,
                                 uint32_t flags, kw_node_filter *chosen, kw_merge_fn *merge,
                                 struct kw_waiter *to)
{
    const struct kw_backend *backend = client->worker->backend;
    uint32_t count = 0, node_count = backend->node_count;
    for (uint32_t i = 0; i < node_count; i++)
        count += chosen(backend->nodes[i]);
    struct kw_merger *merger = kw_merger_new(client, to, count, 0, merge);
    struct kw_backend_request outbound = {call->raw, 1, KW_NO_SLOT, NULL, flags};
    outbound.flags |= kw_send_flags(call->command->flags) | KW_SEND_EVERY_SLOT;
    for (uint32_t i = 0, part = 0; merger && i < node_count; i++)
        if (chosen(outbound.node = backend->nodes[i]))
            kw_route_outbound(client, &outbound, &merger->parts[part++].waiter);
    return merger;
}

void kw_fanout_to_all(struct kw_client *client, const struct kw_call *call, uint32_t flags,
                      struct kw_waiter *to)
{
    const struct fanout *fanout = &fanouts[call->command->id];
    if (kw_transaction_is_queuing(client) || !kw_fanout_has_map(client->worker))
        kw_client_answer(client, to, client->transaction ? KW_REPLY_SPANS_NODES : KW_REPLY_NO_MAP);
    else
        kw_merger_sent(kw_fanout_send(client, call, flags,
                                      fanout->spread == TO_ALL_NODES ? is_member : is_primary,
                                      fanout->merge ? fanout->merge : kw_merge_first, to));
}

struct key_slot {
    uint32_t slot, index;
};

static int by_slot_then_index(const void *a, const void *b)
{
    const struct key_slot *first = a, *second = b;
    if (first->slot != second->slot)
        return first->slot < second->slot ? -1 : 1;
    return first->index < second->index ? -1 : 1;
}

static void send_slot(struct kw_merger *merger, uint32_t part, const struct kw_call *call,
                      const struct key_slot *keys, uint32_t count, struct kw_buf *out)
{
    uint32_t step = (uint32_t)call->command->key_step;
    kw_buf_clear(out);
    kw_write_array(out, 1 + (size_t)count * step);
    kw_write_bulk(out, call->argv[0]);
    for (uint32_t i = 0; i < count; i++) {
        merger->extra[keys[i].index] = part;
        for (uint32_t j = 0; j < step; j++)
            kw_write_bulk(out, call->argv[1 + keys[i].index * step + j]);
    }
    struct kw_backend_request outbound = {kw_buf_str(out), 1, (int)keys->slot, NULL,
                                          kw_send_flags(call->command->flags) |
                                              (count > 1 ? KW_SEND_MANY_KEYS : 0)};
    if (out->failed)
        kw_waiter_done(&merger->parts[part].waiter, KW_REPLY_UNREACHABLE);
    else
        kw_route_outbound(merger->client, &outbound, &merger->parts[part].waiter);
}

static bool send_by_slot(struct kw_client *client, const struct kw_call *call, kw_merge_fn *merge,
                         struct kw_waiter *to)
{
    uint32_t step = (uint32_t)call->command->key_step, count = (call->argc - 1) / step, slots = 0;
    if ((call->argc - 1) % step) {
        kw_client_answer(client, to,
                         KW_STR("-ERR wrong number of arguments for 'mset' command\r\n"));
        return true;
    }
    if (count < 2 || kw_transaction_is_queuing(client))
        return false;
    struct key_slot *keys = malloc(count * sizeof *keys);
    if (!keys) {
        kw_client_answer(client, to, KW_REPLY_NO_MEMORY);
        return true;
    }
    for (uint32_t i = 0; i < count; i++)
        keys[i] = (struct key_slot){kw_key_slot(call->argv[1 + i * step]), i};
    qsort(keys, count, sizeof *keys, by_slot_then_index);
    for (uint32_t i = 0; i < count; i++)
        slots += !i || keys[i].slot != keys[i - 1].slot;

    struct kw_merger *merger = slots > 1 ? kw_merger_new(client, to, slots, count, merge) : NULL;
    KW_SCOPED_BUF(out);
    for (uint32_t part = 0, first = 0, end = 0; merger && part < slots; part++, first = end) {
        while (end < count && keys[end].slot == keys[first].slot)
            end++;
        send_slot(merger, part, call, keys + first, end - first, &out);
    }
    kw_merger_sent(merger);
    free(keys);
    return slots > 1;
}

bool kw_fanout_run(struct kw_client *client, const struct kw_call *call, struct kw_waiter *to)
{
    const struct fanout *fanout = &fanouts[call->command->id];
    if (KW_LIKELY(fanout->spread == ONE_NODE) || !kw_call_arity_ok(call)) {
        if (KW_LIKELY(call->command->first_key) || !kw_str_is(call->argv[0], "cluster"))
            return false;
        kw_client_answer(client, to, KW_REPLY_NO_CLUSTER);
    } else if (fanout->spread == BY_SLOT) {
        return send_by_slot(client, call, fanout->merge, to);
    } else if (fanout->spread == SCANNING) {
        kw_fanout_scan(client, call, to);
    } else {
        kw_fanout_to_all(client, call, 0, to);
    }
    return true;
}

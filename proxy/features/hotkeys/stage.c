/* The hot-key stage. `wants` counts and samples every command, and sees to writes, so none of that
 * needs a request. `run` gets only reads: those to relieve, and those whose reply is measured. */
#include "proxy/features/hotkeys/batch.h"
#include "proxy/features/hotkeys/hot_key.h"

#include <assert.h>

struct reply_sample {
    struct kw_observer observer;
    uint64_t key_id;
};

static uint16_t register_node(struct kw_hot_shared *shared, const char *name)
{
    uv_mutex_lock(&shared->lock);
    uint32_t id = 0;
    while (id < shared->node_count && strcmp(shared->node_names[id], name) != 0)
        id++;
    if (id == shared->node_count && id < KW_HEAT_NODES && (shared->node_names[id] = strdup(name)))
        shared->node_count++;
    uv_mutex_unlock(&shared->lock);
    return (uint16_t)(id % KW_HEAT_NODES);
}

/* Each worker numbers the nodes in its own way. */
static uint16_t node_id(struct kw_worker *worker, struct kw_str key)
{
    const struct kw_node *node = kw_backend_node(worker, kw_backend_slot(worker, key));
    uint16_t *known = &worker->hot->node_ids[node->index % KW_HEAT_NODES];
    if (!*known)
        *known = 1 + register_node(worker->hot->shared, node->name);
    return *known - 1;
}

static struct kw_tracked *sample(struct kw_client *client, const struct kw_call *call,
                                 struct kw_str key, uint32_t keys)
{
    struct kw_worker *worker = client->worker;
    struct kw_heat_sample hit = {
        .key = key,
        .db = client->db,
        .node = node_id(worker, key),
        .writes = call->command->flags & KW_WRITES,
        .request_bytes = call->raw.len / keys,
        .rule = kw_client_rule(client, key),
        .sender = {call->command->name, client->id, client->address, kw_client_user(client).ptr,
                   client->name ? client->name : ""},
    };
    return kw_meter_sample(&worker->hot->meter, &hit, kw_now_ms(worker));
}

/* The client's next read of an offload needs a fence, and so does anyone's of this key. */
static void on_write(struct kw_client *client, const struct kw_tracked *key)
{
    if (client->hot)
        client->hot->generation = 0;
    if (key && key->hot_key && key->hot_key->offload)
        key->hot_key->offload->expires_us = 0;
}

/* Counts a call's keys, and notes what it writes. Returns false, for `wants`. */
__attribute__((noinline)) static bool count_keys(struct kw_client *client,
                                                 const struct kw_call *call)
{
    uint32_t flags = call->command->flags;
    if (client->hot && flags & (KW_WRITES | KW_SESSION))
        on_write(client, NULL);
    struct kw_hot *hot = client->worker->hot;
    struct kw_keys keys = kw_call_keys(call);
    uint32_t count = KW_MIN(kw_keys_count(keys), flags & KW_SCRIPT ? 1 : UINT32_MAX);
    for (uint32_t i = 0; i < count && !kw_meter_skips(&hot->meter, count - i); i++) {
        struct kw_str key = call->argv[kw_keys_at(keys, i)];
        if (kw_meter_skips(&hot->meter, 1))
            continue;
        uint64_t id = kw_key_id(client->db, key);
        if (hot->offloads && flags & KW_WRITES)
            on_write(client, kw_meter_find_hot(&hot->meter, id));
        if (kw_meter_count(&hot->meter, id, flags & KW_WRITES))
            sample(client, call, key, count);
    }
    return false;
}

static bool has_one_key(const struct kw_call *call)
{
    const struct kw_command *command = call->command;
    return command->last_key == 1 && !command->syntax && call->argc > 1 &&
           !(command->flags & (KW_SESSION | KW_ROUTE_ONLY));
}

static bool is_plain_read(const struct kw_client *client, const struct kw_call *call)
{
    return (call->command->flags & (KW_READS | KW_MAY_BLOCK)) == KW_READS &&
           kw_client_is_plain(client) && client->reply_mode == KW_REPLY_ON;
}

/* Whether a key is hot is a branch that the CPU cannot predict, so it is asked only where something
 * may follow. Among other commands in a pipeline, a read can be neither shared nor offloaded. */
static bool is_worth_a_lookup(const struct kw_client *client, uint64_t id, bool writes)
{
    const struct kw_hot *hot = client->worker->hot;
    return !client->order.in_flight || client->hot || id == hot->last_id ||
           KW_METRIC(client->worker, commands) == hot->last_read + 1 || (hot->offloads && writes);
}

/* Counts a call of one key, and says whether `run` needs it. Not in line, so that `wants` saves no
 * registers while no key is tracked. */
__attribute__((noinline)) static bool count_one_key(struct kw_client *client,
                                                    const struct kw_call *call)
{
    struct kw_hot *hot = client->worker->hot;
    bool writes = call->command->flags & KW_WRITES;
    uint64_t id = kw_key_id(client->db, call->argv[1]);
    bool looks_up = is_worth_a_lookup(client, id, writes);
    hot->last_id = id;
    bool is_sample = kw_meter_count(&hot->meter, id, writes);
    if (!is_sample && !looks_up)
        return false;
    struct kw_tracked *key = kw_meter_find_hot(&hot->meter, id);
    if (key && writes)
        on_write(client, key);
    struct kw_tracked *sampled = is_sample ? sample(client, call, call->argv[1], 1) : NULL;
    key = key ? key : sampled;
    return kw_client_in_batch(client) ||
           (key && (key->hot_key || key->reply_wanted) && is_plain_read(client, call));
}

inline bool kw_hotkeys_wants(struct kw_client *client, const struct kw_call *call)
{
    if (KW_UNLIKELY(!has_one_key(call)))
        return count_keys(client, call);
    if (!client->hot && kw_meter_skips(&client->worker->hot->meter, 1))
        return false;
    return count_one_key(client, call);
}

static struct kw_str measure_reply(struct kw_observer *observer, struct kw_str reply,
                                   struct kw_buf *scratch KW_UNUSED)
{
    struct kw_tracked *key = kw_meter_find(&observer->client->worker->hot->meter,
                                           ((struct reply_sample *)observer)->key_id);
    if (!key)
        return reply;
    key->reply_bytes.sum += (double)reply.len;
    key->reply_bytes.weight++;
    struct kw_value value = kw_value_of(reply);
    if (key->hot_key)
        kw_usage_reply(&key->hot_key->usage, reply.len,
                       value.items.len ? (uint64_t)value.number : 0);
    return reply;
}

static enum kw_verdict run(struct kw_request *request)
{
    struct kw_client *client = request->client;
    const struct kw_call *call = request->call;
    struct kw_hot *hot = client->worker->hot;
    /* Unless the request has had to wait, its key is the last that was counted. */
    uint64_t id = request->waited ? kw_key_id(client->db, call->argv[1]) : hot->last_id;
    struct kw_tracked *key = is_plain_read(client, call) ? kw_meter_find(&hot->meter, id) : NULL;
    assert(id == kw_key_id(client->db, call->argv[1]));
    bool relieves = key && key->hot_key && kw_call_reads_key(call, key->hot_key->info.name);
    if ((relieves || kw_client_in_batch(client)) && !kw_request_ready_below(request))
        return KW_WAIT;
    struct reply_sample *measured;
    if (key && key->reply_wanted &&
        (measured = kw_request_observe(request, sizeof *measured, measure_reply))) {
        measured->key_id = key->info.id;
        key->reply_wanted = false;
    }
    if (relieves)
        return kw_hot_key_read(key->hot_key, request);
    return kw_client_in_batch(client) ? kw_read_batch_follow(request) : KW_NEXT;
}

static void on_bypass(struct kw_client *client, const struct kw_call *call)
{
    count_keys(client, call);
}

const struct kw_stage kw_hotkeys_stage = {.run = run, .on_bypass = on_bypass};

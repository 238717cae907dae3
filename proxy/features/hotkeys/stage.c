#include "proxy/features/hotkeys/stage.h"

#include "proxy/features/hotkeys/batch.h"
#include "proxy/features/hotkeys/hot_key.h"
#include "proxy/pipeline/feature.h"
#include "proxy/pipeline/request.h"

/* Measures one reply on its way to the client. */
struct gauge {
    struct kw_waiter waiter;
    struct kw_waiter *to;
    struct kw_hot *hot;
    uint64_t id;
};

static uint16_t enlist_node(struct kw_hot_shared *shared, const char *name)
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
        *known = 1 + enlist_node(worker->hot->shared, node->name);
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

static void on_gauged_reply(struct kw_waiter *waiter, struct kw_str reply)
{
    struct gauge gauge = *KW_CONTAINER(waiter, struct gauge, waiter);
    free(waiter);
    struct kw_tracked *key = kw_meter_find(&gauge.hot->meter, gauge.id);
    if (key) {
        key->reply_bytes.sum += (double)reply.len;
        key->reply_bytes.weight++;
        struct kw_value value = kw_value_of(reply);
        if (key->hot_key)
            kw_usage_reply(&key->hot_key->usage, reply.len,
                           value.items.len ? (uint64_t)value.number : 0);
    }
    kw_waiter_done(gauge.to, reply);
}

static struct kw_waiter *gauge_reply(struct kw_client *client, struct kw_tracked *key,
                                     struct kw_waiter *to)
{
    struct gauge *gauge = malloc(sizeof *gauge);
    if (!gauge)
        return to;
    key->reply_wanted = false;
    *gauge = (struct gauge){
        {on_gauged_reply}, kw_client_reply_slot(client, to), client->worker->hot, key->info.id};
    return &gauge->waiter;
}

static void on_write(struct kw_client *client, const struct kw_tracked *hot)
{
    if (client->hot)
        client->hot->generation = 0;
    if (hot && hot->hot_key && hot->hot_key->offload)
        kw_offload_distrust(hot->hot_key->offload);
}

void kw_hot_attend(struct kw_client *client, const struct kw_call *call, uint64_t id,
                   struct kw_waiter *to)
{
    struct kw_meter *meter = &client->worker->hot->meter;
    struct kw_tracked *hot = kw_meter_find_hot(meter, id);
    struct kw_tracked *sampled = meter->countdown ? NULL : sample(client, call, call->argv[1], 1);
    struct kw_tracked *key = hot ? hot : sampled;
    uint32_t flags = call->command->flags;
    bool plain_read = (flags & (KW_READS | KW_MAY_BLOCK)) == KW_READS &&
                      kw_client_is_plain(client) && client->reply_mode == KW_REPLY_ON;
    if (key && key->reply_wanted && plain_read)
        to = gauge_reply(client, key, to);
    if (hot && flags & KW_WRITES)
        on_write(client, hot);

    struct kw_hot_key *hot_key = hot ? hot->hot_key : NULL;
    if (hot_key && plain_read && flags & KW_REPEATABLE && kw_call_arity_ok(call) &&
        kw_str_equal(call->argv[1], hot_key->info.name))
        kw_hot_key_read(hot_key, client, call, to);
    else if (client->hot && client->hot->batch)
        kw_read_batch_follow(client, call, to);
    else
        kw_send_below(KW_STAGE_HOTKEYS, client, call, to);
}

void kw_hot_count(struct kw_client *client, const struct kw_call *call)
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
}

static bool wants(struct kw_client *client, const struct kw_call *call)
{
    struct kw_hot *hot = client->worker->hot;
    if (KW_UNLIKELY(!kw_hot_has_one_key(call))) {
        kw_hot_count(client, call);
        return client->hot && client->hot->batch;
    }
    if (!client->hot && kw_meter_skips(&hot->meter, 1))
        return false;
    bool writes = call->command->flags & KW_WRITES;
    uint64_t id = kw_key_id(client->db, call->argv[1]);
    bool matters = kw_heat_matters(client, id, writes);
    hot->last_id = id;
    return kw_meter_count(&hot->meter, id, writes) || matters;
}

static bool ready(struct kw_request *request)
{
    return kw_hot_ready(request->client, request->call);
}

static enum kw_verdict run(struct kw_request *request)
{
    struct kw_client *client = request->client;
    const struct kw_call *call = request->call;
    if (!kw_hot_has_one_key(call))
        return KW_NEXT;
    if (!kw_request_ready_below(request))
        return KW_WAIT;
    kw_hot_attend(client, call, kw_key_id(client->db, call->argv[1]), kw_request_take(request));
    return KW_TAKEN;
}

const struct kw_stage kw_hotkeys_stage = {.wants = wants, .run = run, .ready = ready};

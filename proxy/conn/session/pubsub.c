#include "proxy/conn/session/pubsub.h"

#include "protocol/hidden.h"
#include "protocol/write.h"
#include "proxy/conn/clients/replies.h"
#include "proxy/conn/session/dedicated.h"
#include "proxy/conn/session/local_command.h"

/* One command, in steps. A single Redis needs one step. A Cluster needs one for each shard channel,
 * and one for each primary where keyspace events are concerned, since a node tells only of its own.
 */
struct kw_subscribing {
    struct kw_local_command local;
    bool shards, subscribes;
    uint32_t next_argument;
    struct kw_node *last_node;
    int64_t expected; /* confirmations left in this step; below 0, until none of its kind remain */
    bool quiet;       /* the client is not shown this step */
    bool stepped;
};

struct subscription_kind {
    const char *name;
    bool patterns, shards;
};

static const struct subscription_kind *kind_of(struct kw_str name)
{
    static const struct subscription_kind kinds[] = {
        {"subscribe", false, false},   {"unsubscribe", false, false}, {"psubscribe", true, false},
        {"punsubscribe", true, false}, {"ssubscribe", false, true},   {"sunsubscribe", false, true},
    };
    for (size_t i = 0; i < KW_COUNT(kinds); i++)
        if (kw_str_is(name, kinds[i].name))
            return &kinds[i];
    return NULL;
}

/* Returns how many of its kind the link has now. */
static int64_t record(struct kw_link *link, const struct subscription_kind *kind, int64_t count)
{
    struct kw_link_subscriptions *now = &link->subscriptions;
    if (kind->shards)
        return now->shards = count;
    if (kind->patterns)
        return now->patterns = count - now->channels;
    return now->channels = count - now->patterns;
}

struct kw_link_subscriptions kw_pubsub_totals(const struct kw_client *client)
{
    struct kw_link_subscriptions totals = {0};
    for (const struct kw_link *link = client->dedicated; link; link = link->next_peer) {
        totals.channels = KW_MAX(totals.channels, link->subscriptions.channels);
        totals.patterns = KW_MAX(totals.patterns, link->subscriptions.patterns);
        totals.shards += link->subscriptions.shards;
    }
    return totals;
}

struct kw_link *kw_pubsub_only_link(const struct kw_client *client)
{
    struct kw_link *link = kw_client_resp(client) == 2 ? client->dedicated : NULL;
    while (link && !kw_pubsub_count(link))
        link = link->next_peer;
    return link;
}

static void show(struct kw_client *client, const struct subscription_kind *kind,
                 struct kw_str frame, struct kw_value count)
{
    KW_SCOPED_BUF(out);
    if (kind->shards && client->worker->backend->clustered) {
        kw_buf_add(&out, (struct kw_str){frame.ptr, (size_t)(count.raw.ptr - frame.ptr)});
        kw_write_int(&out, kw_pubsub_totals(client).shards);
        frame = kw_written(&out);
    }
    kw_client_push(client, frame, false);
}

enum kw_pubsub_verdict kw_pubsub_frame(struct kw_client *client, struct kw_link *link,
                                       struct kw_str frame)
{
    struct kw_subscribing *command = client->session ? client->session->subscribing : NULL;
    bool in_resp2_mode = link->pool->resp == 2 && (command || kw_pubsub_count(link));
    if (frame.ptr[0] != (in_resp2_mode ? '*' : '>'))
        return KW_PUBSUB_OTHER;
    struct kw_str items = kw_value_of(frame).items, name = kw_value_next(&items).text;
    if (kw_str_is(name, "message") || kw_str_is(name, "pmessage") || kw_str_is(name, "smessage")) {
        KW_SCOPED_BUF(visible);
        if (kw_str_is(kw_value_next(&items).text, "__redis__:invalidate"))
            frame = kw_invalidation_visible(frame, &visible);
        if (frame.len)
            kw_client_push(client, frame, false);
        return KW_PUBSUB_TAKEN;
    }
    const struct subscription_kind *kind = kind_of(name);
    if (!kind)
        return KW_PUBSUB_OTHER;
    kw_value_next(&items);
    struct kw_value count = kw_value_next(&items);
    int64_t remaining = record(link, kind, count.number);
    bool asked_for = command && link->first && kw_str_is(name, command->local.call->command->name);
    if (!asked_for && kind->shards && client->worker->backend->clustered) {
        kw_client_finish(client); /* the slot has moved; a client subscribes anew on reconnecting */
        return KW_PUBSUB_TAKEN;
    }
    if (!asked_for || !command->quiet)
        show(client, kind, frame, count);
    kw_client_progress(client);
    if (asked_for && (command->expected < 0 ? !remaining : !--command->expected))
        return KW_PUBSUB_REPLY;
    return KW_PUBSUB_TAKEN;
}

static void send_step(struct kw_subscribing *command, const struct kw_str *channels, uint32_t count,
                      struct kw_backend_request outbound)
{
    struct kw_local_command *local = &command->local;
    KW_SCOPED_BUF(out);
    kw_write_array(&out, count + 1);
    kw_write_bulk(&out, local->call->argv[0]);
    for (uint32_t i = 0; i < count; i++)
        kw_write_bulk(&out, channels[i]);
    outbound.bytes = kw_buf_str(&out);
    outbound.flags = KW_SEND_DEDICATED;
    command->expected = count ? (int64_t)count : -1;
    command->stepped = true;
    if (out.failed)
        kw_waiter_done(&local->waiter, KW_REPLY_NO_MEMORY);
    else
        kw_route_outbound(local->client, &outbound, &local->waiter);
}

static bool step_shards(struct kw_subscribing *command)
{
    struct kw_client *client = command->local.client;
    const struct kw_call *call = command->local.call;
    if (command->next_argument < call->argc) {
        const struct kw_str *channel = &call->argv[command->next_argument++];
        send_step(command, channel, 1,
                  (struct kw_backend_request){.slot = kw_backend_slot(client->worker, *channel)});
        return true;
    }
    const struct kw_link *link = client->dedicated;
    while (link && !link->subscriptions.shards)
        link = link->next_peer;
    if (call->argc > 1 || (!link && command->stepped))
        return false;
    send_step(command, NULL, 0,
              (struct kw_backend_request){.slot = KW_NO_SLOT, .node = link ? link->node : NULL});
    return true;
}

static bool step_other_primaries(struct kw_subscribing *command)
{
    struct kw_client *client = command->local.client;
    const struct kw_call *call = command->local.call;
    command->quiet = true;
    for (;;) {
        struct kw_node *node = command->last_node;
        uint32_t at = command->next_argument;
        if (!node || at >= call->argc) {
            if (!(node = command->last_node = kw_backend_next_primary(client->worker, node)))
                return false;
            at = 1;
        }
        command->next_argument = at + 1;
        const struct kw_link *link = kw_dedicated_link(client, node);
        bool concerned = at >= call->argc || kw_str_starts(call->argv[at], KW_STR("__key"));
        if (concerned && node != client->session->channels_node &&
            (command->subscribes || (link && kw_pubsub_count(link)))) {
            send_step(command, call->argv + at, at < call->argc,
                      (struct kw_backend_request){.slot = KW_NO_SLOT, .node = node});
            return true;
        }
    }
}

static bool step(struct kw_subscribing *command)
{
    struct kw_client *client = command->local.client;
    struct kw_session *session = client->session;
    const struct kw_call *call = command->local.call;
    bool clustered = client->worker->backend->clustered;
    if (clustered && command->shards)
        return step_shards(command);
    if (command->stepped)
        return clustered && step_other_primaries(command);
    struct kw_link_subscriptions totals = kw_pubsub_totals(client);
    if (clustered && !totals.channels && !totals.patterns)
        session->channels_node = client->worker->backend->primary;
    send_step(command, call->argv + 1, call->argc - 1,
              (struct kw_backend_request){.slot = KW_NO_SLOT, .node = session->channels_node});
    return true;
}

/* The confirmations have been written as pushes, which CLIENT REPLY does not silence. */
static void on_step_done(struct kw_local_command *local, struct kw_str reply)
{
    bool failed = kw_reply_is_error(reply);
    if (!failed && step((struct kw_subscribing *)local))
        return;
    if (failed && ((struct kw_subscribing *)local)->quiet)
        kw_client_finish(local->client);
    local->client->session->subscribing = NULL;
    kw_local_command_finish(local, failed ? reply : KW_STR(""));
}

/* Its first confirmation is an element of EXEC's reply, and any others follow that reply. */
static void on_executed(struct kw_local_command *local, struct kw_str reply)
{
    struct kw_str items = kw_value_of(reply).items;
    const struct subscription_kind *kind = kind_of(kw_value_next(&items).text);
    kw_value_next(&items);
    if (kind && local->client->dedicated) {
        record(local->client->dedicated, kind, kw_value_next(&items).number);
        local->client->modes.irreversible = true;
    }
    kw_local_command_finish(local, reply);
}

void kw_run_subscription(struct kw_client *client, const struct kw_call *call, struct kw_waiter *to)
{
    if (client->transaction && client->worker->backend->clustered) {
        kw_client_answer(client, to,
                         KW_STR("-UNSUPPORTED On a Cluster keyweir cannot queue a subscription; "
                                "send it outside MULTI\r\n"));
        return;
    }
    struct kw_subscribing *command =
        kw_local_command_held(client, call, to, sizeof *command, on_step_done);
    if (!command)
        return;
    struct kw_local_command *local = &command->local;
    if (local->queued) {
        local->then = on_executed;
        kw_route_call(client, call, 0, &local->waiter);
    } else if (!kw_session_of(client)) {
        kw_local_command_finish(local, KW_REPLY_NO_MEMORY);
    } else {
        command->shards = kind_of(call->argv[0])->shards;
        command->subscribes = !strstr(call->command->name, "unsub");
        command->next_argument = 1;
        client->session->subscribing = command;
        step(command);
    }
}

/* Sends a command that replaces or deletes keys behind a look at each marker that it may end, so
 * that their buckets can be freed. */
#include "proxy/features/storage/split/form.h"

#include "policy/layout/variants.h"
#include "protocol/write.h"
#include "proxy/features/storage/script_access.h"
#include "proxy/features/storage/split/jobs/maintenance.h"

/* A command that may end markers, and what they were just before it. */
struct overwrite {
    struct kw_waiter on_reply;
    struct kw_client *client;
    struct kw_worker *worker;
    struct kw_waiter *to;
    uint32_t db;
    bool zero_ends, only_expires;
    enum kw_evidence evidence;
    struct kw_buf found; /* each key and the reply that has its marker */
    size_t waiting;

    /* A login that may not look waits while the proxy's does. */
    size_t holding;
    struct kw_call *unsent;
    kw_send_fn *send;
};

struct peek {
    struct kw_waiter waiter;
    struct overwrite *all;
    struct kw_call *call;
};

static void end_overwrite(struct overwrite *all)
{
    if (--all->waiting)
        return;
    for (struct kw_str rest = kw_buf_str(&all->found); rest.len && !all->found.failed;) {
        struct kw_str key = kw_value_next(&rest).text;
        struct kw_marker marker;
        if (kw_marker_of_reply(kw_value_next(&rest).raw, &marker) == KW_MARKER_OK)
            kw_maintain_buckets(all->worker, all->db, key, &marker, all->evidence);
    }
    kw_buf_free(&all->found);
    free(all);
}

static void stop_holding(struct overwrite *all)
{
    if (!all->holding || --all->holding)
        return;
    struct kw_client *client = all->client;
    if (all->unsent)
        all->send(client, all->unsent, &all->on_reply);
    free(all->unsent);
    kw_client_release(client);
}

static void peeked(struct kw_waiter *waiter, struct kw_str reply)
{
    struct peek *peek = KW_CONTAINER(waiter, struct peek, waiter);
    struct kw_marker marker;
    if (kw_marker_of_reply(reply, &marker) == KW_MARKER_OK) {
        kw_write_bulk(&peek->all->found, peek->call->argv[1]);
        kw_buf_add(&peek->all->found, reply);
    }
    stop_holding(peek->all);
    end_overwrite(peek->all);
    free(peek->call);
    free(peek);
}

/* An error, a nil and mostly a zero say that the command did nothing. */
static void overwritten(struct kw_waiter *waiter, struct kw_str reply)
{
    struct overwrite *all = KW_CONTAINER(waiter, struct overwrite, on_reply);
    struct kw_value result = kw_value_of(reply);
    if (!all->only_expires &&
        (result.type == '+' || (result.type == ':' && (result.number || all->zero_ends))))
        all->evidence = KW_EVIDENCE_ENDED;
    kw_waiter_done(all->to, reply);
    end_overwrite(all);
}

/* Without memory for this, the sweep finds the buckets. */
static void start_peek(struct overwrite *all, struct kw_str key)
{
    KW_SCOPED_BUF(command);
    kw_marker_ask(&command, key);
    struct peek *peek = malloc(sizeof *peek);
    struct kw_call *call = peek ? kw_call_of_raw(kw_written(&command)) : NULL;
    if (!call)
        return free(peek);
    *peek = (struct peek){{peeked}, all, call};
    all->waiting++;
    if (!all->holding)
        return kw_route(all->client, call, &peek->waiter);
    all->holding++;
    kw_ask(kw_pool_of_proxy(all->worker, all->db, 2), key, &command, 1, &peek->waiter);
}

static bool may_end(const struct kw_call *call, struct kw_keys keys, uint32_t index,
                    const struct kw_lease *lease)
{
    uint32_t position = kw_keys_at(keys, index);
    return lease && kw_key_use_of(call, keys, position) == KW_USE_REPLACES &&
           kw_split_lists(lease, call->argv[position]);
}

static bool only_expires(enum kw_command_id id)
{
    return id == KW_CMD_EXPIRE || id == KW_CMD_PEXPIRE || id == KW_CMD_EXPIREAT ||
           id == KW_CMD_PEXPIREAT || id == KW_CMD_PERSIST;
}

bool kw_split_overwrite(struct kw_client *client, const struct kw_call *call, kw_send_fn *send,
                        struct kw_waiter *to)
{
    const struct kw_lease *lease = kw_lease_of(client);
    struct kw_keys keys = kw_call_keys(call);
    uint32_t at = 0;
    while (at < kw_keys_count(keys) && !may_end(call, keys, at, lease))
        at++;
    struct overwrite *all = at < kw_keys_count(keys) ? malloc(sizeof *all) : NULL;
    if (!all)
        return false;
    *all = (struct overwrite){.on_reply.done = overwritten,
                              .client = client,
                              .worker = client->worker,
                              .to = kw_client_reply_slot(client, to),
                              .db = client->db,
                              .zero_ends = call->command->effect == KW_EFFECT_RESULT,
                              .only_expires = only_expires(call->command->id),
                              .waiting = 2,
                              .holding = kw_script_access_of(client) < KW_SCRIPTS_SOME_KEYS,
                              .send = send};
    if (all->holding)
        kw_client_hold(client);
    for (; at < kw_keys_count(keys); at++)
        if (may_end(call, keys, at, lease))
            start_peek(all, call->argv[kw_keys_at(keys, at)]);
    if (!all->holding || client->transaction || !(all->unsent = kw_call_copy(call)))
        send(client, call, &all->on_reply);
    stop_holding(all);
    end_overwrite(all);
    return true;
}

#include "proxy/features/storage/split/prepare.h"

#include "policy/layout/scripts.h"
#include "policy/layout/variants.h"
#include "proxy/conn/session/queue.h"
#include "proxy/conn/session/transaction.h"
#include "proxy/features/storage/script_access.h"
#include "proxy/features/storage/split/fences.h"
#include "proxy/features/storage/split/order.h"
#include "proxy/pipeline/rights.h"

enum {
    GUARD_ARGUMENTS = 3 /* of lua/plain.lua, before the command */
};

static const char too_large[] = "-UNSUPPORTED This command needs the key in one piece, and it is a "
                                "large split key; " KW_WAY_OUT;

/* What to do about a key before a command of each use. */
static const struct kw_need needs[] = {
    [KW_USE_STREAM] = {false, "command", false,
                       "-WRONGTYPE Operation against a key holding the wrong kind of value\r\n"},
    [KW_USE_PLAIN] = {true, "command", false, too_large},
    [KW_USE_FIELD_TTL] = {true, "field-ttl", true,
                          "-UNSUPPORTED A split key cannot have field TTLs; " KW_WAY_OUT},
    [KW_USE_SCRIPT] = {false, "script", true,
                       "-UNSUPPORTED A script cannot use a split key; " KW_WAY_OUT},
};

static const struct kw_need for_limited_login = {
    true, "login", true,
    "-UNSUPPORTED This login may not run the scripts that a split key needs in a transaction; "
    "give it those rights, or " KW_WAY_OUT};

/* NULL if there is nothing to do. */
static const struct kw_need *need_of(const struct kw_client *client, const struct kw_call *call,
                                     struct kw_keys keys, uint32_t position,
                                     enum kw_script_access access)
{
    enum kw_key_use use = kw_key_use_of(call, keys, position);
    if (use == KW_USE_REPLACES)
        return NULL;
    if (use == KW_USE_ANY)
        return !kw_variant_of(call)            ? NULL
               : access < KW_SCRIPTS_SOME_KEYS ? &for_limited_login
                                               : &needs[KW_USE_PLAIN];
    /* Earlier commands of a transaction may yet delete the key. */
    return &needs[use == KW_USE_STREAM && client->transaction ? KW_USE_PLAIN : use];
}

static const struct kw_need *unmet_need(struct kw_client *client, const struct kw_call *call,
                                        struct kw_keys keys, uint32_t index,
                                        enum kw_script_access access)
{
    struct kw_str key = call->argv[kw_keys_at(keys, index)];
    const struct kw_need *need = need_of(client, call, keys, kw_keys_at(keys, index), access);
    bool met =
        !need || !kw_split_lists(kw_lease_of(client), key) || kw_fence_stands(client, key, need);
    return met ? NULL : need;
}

static bool has_unmet_need(struct kw_client *client, const struct kw_call *call,
                           enum kw_script_access access)
{
    struct kw_keys keys = kw_call_keys(call);
    for (uint32_t at = 0; at < kw_keys_count(keys); at++)
        if (unmet_need(client, call, keys, at, access))
            return true;
    return false;
}

/* The form's state for a request. */
struct preparation {
    enum kw_permission permission; /* KW_PERMISSION_PENDING if it was not asked for */
    struct kw_fence_result fences;
};

/* Closes the client and returns NULL if memory has run out. */
static struct preparation *preparation_of(struct kw_request *request)
{
    struct preparation *state = kw_storage_state(request, &kw_split_keys, sizeof *state);
    if (!state)
        kw_client_close(request->client);
    return state;
}

static bool is_fresh(const struct kw_client *client, const struct preparation *state)
{
    return kw_now_ms(client->worker) < state->fences.until_ms;
}

/* Starts the fences that a call needs, in *all. Returns false if the client must first fall idle,
 * since its earlier commands may be about to create a key. */
static bool start_fences(struct kw_client *client, const struct kw_call *call,
                         enum kw_script_access access, struct preparation *state,
                         struct kw_fencing **all)
{
    struct kw_keys keys = kw_call_keys(call);
    for (uint32_t at = 0; at < kw_keys_count(keys); at++) {
        const struct kw_need *need = unmet_need(client, call, keys, at, access);
        if (!need)
            continue;
        if (!*all && !(kw_client_idle(client) && (*all = kw_fencing_new(client, &state->fences))))
            return false;
        kw_fencing_add(*all, call, call->argv[kw_keys_at(keys, at)], need);
    }
    return true;
}

/* Returns true if there is nothing to wait for. */
static bool await_fences(struct kw_client *client, struct preparation *state,
                         struct kw_fencing *all)
{
    if (all)
        kw_fencing_end(all);
    else
        state->fences.refusal = NULL;
    return !all || is_fresh(client, state);
}

bool kw_prepare_ready(struct kw_request *request)
{
    struct kw_client *client = request->client;
    const struct kw_call *call = request->call;
    enum kw_script_access access = kw_script_access_of(client);
    bool on_marker = kw_call_acts_on_marker(call);
    if (!on_marker && !has_unmet_need(client, call, access) &&
        !kw_storage_state_find(request, &kw_split_keys))
        return true;
    struct preparation *state = preparation_of(request);
    if (!state || is_fresh(client, state))
        return state;
    if (on_marker && access < KW_SCRIPTS_SOME_KEYS && !client->transaction &&
        !kw_client_idle(client))
        return false;
    /* A command that Redis is going to refuse must change nothing, and learn nothing of the key. If
     * Redis will not say, the keys are prepared, which at worst merges a small one. */
    if (!kw_lease_of(client)->own_login_denied) {
        state->permission = kw_request_ask_permission(request);
        if (state->permission == KW_PERMISSION_PENDING || state->permission == KW_PERMISSION_DENIED)
            return state->permission == KW_PERMISSION_DENIED;
    }
    struct kw_fencing *all = NULL;
    return start_fences(client, call, access, state, &all) && await_fences(client, state, all);
}

/* A script needs every right to the keys that it declares, and only a Cluster needs them. */
static void write_guarded(struct kw_buf *out, const struct kw_call *call, bool declares_keys)
{
    struct kw_keys declared = declares_keys ? kw_call_keys(call) : (struct kw_keys){0};
    struct kw_keys guarded = kw_call_marker_keys(call);
    kw_script_start(out,
                    call->command->flags & KW_WRITES ? &kw_script_plain : &kw_script_plain_read,
                    kw_keys_count(declared), GUARD_ARGUMENTS + call->argc);
    for (uint32_t at = 0; at < kw_keys_count(declared); at++)
        kw_write_bulk(out, call->argv[kw_keys_at(declared, at)]);
    kw_write_word(out, call->command->type == KW_TYPE_STREAM
                           ? "WRONGTYPE Operation against a key holding the wrong kind of value"
                           : "TRYAGAIN The key was split just now; nothing was written");
    kw_write_bulk_int(out, GUARD_ARGUMENTS + guarded.first + 1);
    kw_write_bulk_int(out, GUARD_ARGUMENTS + guarded.first + guarded.count);
    kw_buf_add(out, kw_value_of(call->raw).items);
}

static void send_guarded(struct kw_client *client, const struct kw_call *call, struct kw_waiter *to)
{
    KW_SCOPED_BUF(raw);
    write_guarded(&raw, call, client->worker->backend->clustered);
    kw_route_written(client, &raw, to);
}

static struct kw_str release_client(struct kw_observer *observer, struct kw_str reply,
                                    KW_UNUSED struct kw_buf *scratch)
{
    kw_client_release(observer->client);
    return reply;
}

/* For an idle client whose login may run the command, and no script. */
static void send_guarded_as_proxy(struct kw_client *client, const struct kw_call *call,
                                  struct kw_waiter *to)
{
    struct kw_worker *worker = client->worker;
    struct kw_observer *observer = kw_observer_new(client, to, sizeof *observer, release_client);
    if (!observer)
        return kw_client_answer(client, to, KW_REPLY_NO_MEMORY);
    struct kw_str key = call->argv[kw_call_marker_keys(call).first];
    KW_SCOPED_BUF(raw);
    write_guarded(&raw, call, worker->backend->clustered);
    kw_client_hold(client);
    if (call->command->flags & KW_WRITES)
        client->wrote |= kw_node_bit(kw_backend_node(worker, kw_backend_slot(worker, key)));
    kw_ask(kw_pool_of_proxy(worker, client->db, client->pool->resp), key, &raw, 1,
           &observer->waiter);
}

/* A key that may be in another form gets that form's guard instead. */
static kw_send_fn *sender_of(const struct kw_client *client, const struct kw_call *call,
                             enum kw_permission permission)
{
    struct kw_keys keys = kw_call_marker_keys(call);
    if ((permission != KW_PERMISSION_GRANTED && permission != KW_PERMISSION_UNTOLD) ||
        !keys.count || kw_other_form_may_hold(&kw_split_keys, client, call->argv[keys.first]))
        return kw_storage_send;
    if (kw_script_access_of(client) >= KW_SCRIPTS_SOME_KEYS)
        return send_guarded;
    return permission == KW_PERMISSION_GRANTED && !client->transaction ? send_guarded_as_proxy
                                                                       : kw_storage_send;
}

/* The client's command behind a queued one; NULL for one of the proxy's own. */
static struct kw_call *as_the_client_sent(struct kw_call *call)
{
    bool script = call->command->flags & KW_SCRIPT && call->argc > 1;
    if (call->command->id != KW_CMD_XREVRANGE && !(script && kw_script_is_ours(call->argv[1])))
        return call;
    struct kw_call *inner = NULL;
    if (script && (kw_str_equal(call->argv[1], kw_script_plain.body) ||
                   kw_str_equal(call->argv[1], kw_script_plain_read.body))) {
        uint32_t first = 3 + GUARD_ARGUMENTS + kw_keys_count(kw_call_keys(call));
        inner = first < call->argc ? kw_call_new(call->argv + first, call->argc - first) : NULL;
    }
    free(call);
    return inner;
}

static bool fence_queued(struct kw_client *client, struct preparation *state)
{
    struct kw_fencing *all = NULL;
    bool started = true;
    for (struct kw_str rest = kw_transaction_queued(client); rest.len && started;) {
        struct kw_call *call = kw_call_of_raw(kw_value_next(&rest).raw);
        if (call && (call = as_the_client_sent(call)))
            started = start_fences(client, call, KW_SCRIPTS_ALL_KEYS, state, &all);
        free(call);
    }
    return started && await_fences(client, state, all);
}

bool kw_prepare_exec_ready(struct kw_request *request)
{
    struct kw_client *client = request->client;
    const struct kw_lease *lease = kw_lease_of(client);
    if (!client->transaction || !lease || kw_registry_is_empty(&lease->registry) ||
        (client->split &&
         kw_now_ms(client->worker) < client->split->multi_ms + KW_FENCE_TRUSTED_MS))
        return true;
    struct preparation *state = preparation_of(request);
    if (!state || !(is_fresh(client, state) || fence_queued(client, state)))
        return false;
    client->transaction->doomed |= state->fences.refusal != NULL;
    return true;
}

enum kw_verdict kw_prepare_run(struct kw_request *request)
{
    struct kw_client *client = request->client;
    const struct preparation *state = kw_storage_state_find(request, &kw_split_keys);
    if (state && state->fences.refusal) {
        KW_METRIC(client->worker, split_commands_refused)++;
        return kw_request_answer(request, kw_str_of(state->fences.refusal));
    }
    kw_send_fn *send =
        state ? sender_of(client, request->call, state->permission) : kw_storage_send;
    kw_storage_overwrite(client, request->call, send, kw_request_take(request));
    return KW_TAKEN;
}

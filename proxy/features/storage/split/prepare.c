#include "proxy/features/storage/split/prepare.h"

#include "policy/layout/scripts.h"
#include "proxy/conn/session/queue.h"
#include "proxy/conn/session/transaction.h"
#include "proxy/features/storage/compress/compress.h"
#include "proxy/features/storage/split/fences.h"
#include "proxy/features/storage/split/overwrites.h"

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
                                     struct kw_keys keys, uint32_t position, enum kw_rights rights)
{
    enum kw_key_use use = kw_key_use_of(call, keys, position);
    if (use == KW_USE_REPLACES)
        return NULL;
    if (use == KW_USE_ANY)
        return !kw_form_of(call)              ? NULL
               : rights < KW_RIGHTS_SOME_KEYS ? &for_limited_login
                                              : &needs[KW_USE_PLAIN];
    /* Earlier commands of a transaction may yet delete the key. */
    return &needs[use == KW_USE_STREAM && client->transaction ? KW_USE_PLAIN : use];
}

static const struct kw_need *unmet_need(struct kw_client *client, const struct kw_call *call,
                                        struct kw_keys keys, uint32_t index,
                                        const struct kw_lease *lease, enum kw_rights rights)
{
    struct kw_str key = call->argv[kw_keys_at(keys, index)];
    const struct kw_need *need = need_of(client, call, keys, kw_keys_at(keys, index), rights);
    bool met = !need || !kw_lease_match(lease, key) || kw_fence_stands(client, key, need);
    return met ? NULL : need;
}

/* Starts the steps that a call needs, in *all. Returns false if the client must first fall idle,
 * since its earlier commands may be about to create a key. */
static bool start_steps(struct kw_client *client, const struct kw_call *call,
                        const struct kw_lease *lease, enum kw_rights rights,
                        struct kw_fencing **all)
{
    struct kw_worker *worker = client->worker;
    struct kw_keys keys = kw_call_keys(call);
    for (uint32_t at = 0; at < kw_keys_count(keys); at++) {
        struct kw_str key = call->argv[kw_keys_at(keys, at)];
        const struct kw_need *need = unmet_need(client, call, keys, at, lease, rights);
        if (!need)
            continue;
        if (!*all && !(kw_client_idle(client) && (*all = kw_fencing_new(client))))
            return false;
        struct kw_login *login =
            lease->own_login_denied ? client->pool->login : worker->backend->own_login;
        kw_fencing_add(*all, kw_pool_get(login, client->db, 2), call, key, need);
    }
    return true;
}

/* Returns true if there was nothing to wait for. */
static bool await_steps(struct kw_fencing *all, struct kw_str subject)
{
    if (!all)
        return true;
    all->call = kw_hash(subject);
    kw_fencing_end(all);
    return false;
}

static bool is_freshly_prepared(const struct kw_client *client, struct kw_str subject)
{
    return kw_now_ms(client->worker) < client->split.prepared_until_ms &&
           client->split.prepared_call == kw_hash(subject);
}

struct dry_run {
    struct kw_waiter waiter;
    struct kw_fencing *all;
};

/* If Redis will not say, the keys are prepared, which at worst merges a small one. */
static void take_dry_run(struct kw_waiter *waiter, struct kw_str reply)
{
    struct kw_fencing *all = KW_CONTAINER(waiter, struct dry_run, waiter)->all;
    struct kw_client *client = all->client;
    free(waiter);
    if (kw_value_of(reply).type == '$')
        return kw_fencing_end(all);
    client->split.permitted_call = all->call;
    client->split.confirmed = !kw_reply_is_error(reply);
    kw_client_release(client);
    free(all);
}

/* A command that Redis is going to refuse must change nothing, and learn nothing of the key. */
static void ask_whether_permitted(struct kw_client *client, const struct kw_call *call)
{
    struct dry_run *dry_run = malloc(sizeof *dry_run);
    struct kw_fencing *all = dry_run ? kw_fencing_new(client) : NULL;
    if (!all) {
        free(dry_run);
        return kw_client_close(client);
    }
    *dry_run = (struct dry_run){{take_dry_run}, all};
    all->call = kw_hash(call->raw);
    KW_SCOPED_BUF(command);
    kw_write_array(&command, 3 + call->argc);
    kw_write_word(&command, "ACL");
    kw_write_word(&command, "DRYRUN");
    kw_write_bulk(&command, kw_client_user(client));
    kw_buf_add(&command, kw_value_of(call->raw).items);
    kw_ask(kw_pool_of_proxy(client->worker, client->db, 2),
           call->argv[kw_keys_at(kw_call_keys(call), 0)], &command, 1, &dry_run->waiter);
}

static bool would_change_keys(struct kw_client *client, const struct kw_call *call,
                              const struct kw_lease *lease, enum kw_rights rights)
{
    struct kw_keys keys = kw_call_keys(call);
    for (uint32_t at = 0; at < kw_keys_count(keys); at++) {
        const struct kw_need *need = unmet_need(client, call, keys, at, lease, rights);
        if (need)
            return true;
    }
    return false;
}

void kw_prepare_forget(struct kw_client *client)
{
    client->split.prepared_until_ms = client->split.permitted_call = 0;
    client->split.refusal = NULL;
}

bool kw_prepare_ready(struct kw_client *client, const struct kw_call *call, struct kw_lease *lease,
                      enum kw_rights rights)
{
    if (is_freshly_prepared(client, call->raw))
        return true;
    client->split.refusal = NULL;
    if (rights < KW_RIGHTS_SOME_KEYS && !client->transaction && !kw_client_idle(client) &&
        kw_call_acts_on_marker(call))
        return false;
    if (client->split.permitted_call != kw_hash(call->raw)) {
        client->split.permitted_call = 0;
        if (!lease->own_login_denied &&
            (kw_call_acts_on_marker(call) || would_change_keys(client, call, lease, rights))) {
            ask_whether_permitted(client, call);
            return false;
        }
    }
    struct kw_fencing *all = NULL;
    return start_steps(client, call, lease, rights, &all) && await_steps(all, call->raw);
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
    kw_route_made(client, kw_call_of_raw(kw_written(&raw)), to);
}

struct borrowed {
    struct kw_waiter waiter;
    struct kw_client *client;
    struct kw_waiter *to;
};

static void take_borrowed(struct kw_waiter *waiter, struct kw_str reply)
{
    struct borrowed borrowed = *KW_CONTAINER(waiter, struct borrowed, waiter);
    free(waiter);
    kw_waiter_done(borrowed.to, reply);
    kw_client_release(borrowed.client);
}

/* For an idle client whose login may run the command, and no script. */
static void send_guarded_as_proxy(struct kw_client *client, const struct kw_call *call,
                                  struct kw_waiter *to)
{
    struct kw_worker *worker = client->worker;
    struct borrowed *borrowed = malloc(sizeof *borrowed);
    if (!borrowed)
        return kw_client_answer(client, to, KW_REPLY_NO_MEMORY);
    *borrowed = (struct borrowed){{take_borrowed}, client, kw_client_reply_slot(client, to)};
    struct kw_str key = call->argv[kw_call_marker_keys(call).first];
    KW_SCOPED_BUF(raw);
    write_guarded(&raw, call, worker->backend->clustered);
    kw_client_hold(client);
    if (call->command->flags & KW_WRITES)
        client->wrote |= kw_node_bit(kw_backend_node(worker, kw_backend_slot(worker, key)));
    kw_ask(kw_pool_of_proxy(worker, client->db, client->pool->resp), key, &raw, 1,
           &borrowed->waiter);
}

static kw_send_fn *sender_of(const struct kw_client *client, const struct kw_call *call,
                             enum kw_rights rights)
{
    struct kw_keys keys = kw_call_marker_keys(call);
    if (!client->split.permitted_call || !keys.count ||
        kw_coverage_has(kw_coverage_of(client), call->argv[keys.first]))
        return kw_compress_route;
    if (rights >= KW_RIGHTS_SOME_KEYS)
        return send_guarded;
    return client->split.confirmed && !client->transaction ? send_guarded_as_proxy
                                                           : kw_compress_route;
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

bool kw_prepare_exec_ready(struct kw_client *client, struct kw_lease *lease)
{
    if (!client->transaction || !lease || kw_registry_is_empty(&lease->registry) ||
        kw_now_ms(client->worker) < client->split.multi_ms + KW_FENCE_TRUSTED_MS)
        return true;
    struct kw_str queued = kw_transaction_queued(client);
    if (is_freshly_prepared(client, queued)) {
        client->transaction->doomed |= client->split.refusal != NULL;
        kw_prepare_forget(client);
        return true;
    }
    struct kw_fencing *all = NULL;
    bool started = true;
    for (struct kw_str rest = queued; rest.len && started;) {
        struct kw_call *call = kw_call_of_raw(kw_value_next(&rest).raw);
        if (call && (call = as_the_client_sent(call)))
            started = start_steps(client, call, lease, KW_RIGHTS_ALL_KEYS, &all);
        free(call);
    }
    return started && await_steps(all, queued);
}

void kw_prepare_run(struct kw_client *client, const struct kw_call *call, struct kw_lease *lease,
                    enum kw_rights rights, struct kw_waiter *to)
{
    /* An earlier stage may have rewritten the call since it was prepared. */
    const char *refusal = client->split.refusal;
    kw_send_fn *send = sender_of(client, call, rights);
    kw_prepare_forget(client);
    if (refusal) {
        KW_METRIC(client->worker, split_commands_refused)++;
        kw_client_answer(client, to, kw_str_of(refusal));
    } else {
        kw_overwrite_run(client, call, lease, rights, send, to);
    }
}

bool kw_prepare_refuses_sort(struct kw_client *client, const struct kw_call *call,
                             const struct kw_lease *lease, struct kw_waiter *to)
{
    if (call->command->returns != KW_RETURNS_SORTED || !lease)
        return false;
    for (uint32_t at = 2; at + 1 < call->argc; at++) {
        if ((kw_str_is(call->argv[at], "by") || kw_str_is(call->argv[at], "get")) &&
            kw_registry_reached_by(&lease->registry, call->argv[at + 1])) {
            KW_METRIC(client->worker, split_commands_refused)++;
            kw_client_answer(client, to,
                             KW_STR("-UNSUPPORTED This SORT's -> pattern could reach a split key; "
                                    "use HMGET, or run keyweir merge --all\r\n"));
            return true;
        }
    }
    return false;
}

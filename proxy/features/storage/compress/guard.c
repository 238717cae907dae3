/* Keeps commands that cannot see through an envelope away from one. */
#include "proxy/features/storage/compress/compress.h"

#include "policy/bigkeys/scripts.h"
#include "proxy/conn/session/transaction.h"
#include "proxy/features/storage/script_access.h"
#include "proxy/pipeline/rights.h"

#define REPLY_SWAPPED \
    KW_STR("-UNSUPPORTED keyweir cannot tell whether this command would meet a compressed " \
           "value after the SWAPDB; send it outside the transaction\r\n")
#define REPLY_UNCHECKED \
    KW_STR("-NOPERM keyweir could not check that this command meets no compressed value; " \
           "its login needs the right to GETRANGE\r\n")

/* What a look at a request's keys has shown. It is the form's state for the request. */
enum envelopes {
    ENVELOPES_UNKNOWN,
    ENVELOPES_NONE,
    ENVELOPES_FOUND,
    ENVELOPES_HIDDEN,  /* the login may not look */
    ENVELOPES_SWAPPED, /* a queued SWAPDB may bring one */
    ENVELOPES_MOOT     /* Redis will refuse the command */
};

static bool is_in_use(const struct kw_client *client)
{
    const struct kw_lease *lease = kw_lease_of(client);
    return lease && kw_compress_in_use(lease);
}

static enum kw_handling handling_for(const struct kw_client *client, const struct kw_call *call)
{
    enum kw_handling handling = is_in_use(client) ? kw_handling_of(call) : KW_UNAFFECTED;
    struct kw_keys keys = handling ? kw_call_keys(call) : (struct kw_keys){0};
    bool in_scope = false, other_form = false;
    for (uint32_t i = 0; i < kw_keys_count(keys); i++) {
        struct kw_str key = call->argv[kw_keys_at(keys, i)];
        in_scope = in_scope || kw_may_be_compressed(client, key);
        other_form = other_form || (handling == KW_GUARDED &&
                                    (!call->command->type || call->command->id == KW_CMD_SET) &&
                                    kw_other_form_may_hold(&kw_compressed_values, client, key));
    }
    if (!in_scope)
        return KW_UNAFFECTED;
    bool scripts = kw_script_access_of(client) != KW_SCRIPTS_DENIED;
    return handling == KW_GUARDED && (other_form || !scripts) ? KW_PROBED : handling;
}

static bool reads_a_part(const struct kw_call *call)
{
    enum kw_command_id id = call->command->id;
    return id == KW_CMD_STRLEN || id == KW_CMD_GETRANGE || id == KW_CMD_SUBSTR;
}

/* A transaction must be refused while it is being queued, or the rest of it would run. */
static bool needs_look(const struct kw_client *client, enum kw_handling handling)
{
    return handling == KW_PROBED || (handling == KW_GUARDED && client->transaction);
}

/* Whether lua/guard.lua will take an envelope to the call's second key, and seal it for that. */
static bool carries(const struct kw_client *client, const struct kw_call *call)
{
    return !call->command->type && call->command->last_key == 2 &&
           handling_for(client, call) == KW_GUARDED && kw_may_be_compressed(client, call->argv[2]);
}

static bool follows_swap(const struct kw_client *client)
{
    for (struct kw_str queued = kw_transaction_queued(client); queued.len;)
        if (kw_str_is(kw_value_of(kw_value_next(&queued).items).text, "swapdb"))
            return true;
    return false;
}

struct probes {
    struct kw_client *client;
    uint32_t pending;
    enum envelopes found, *result;
    struct probe {
        struct kw_waiter waiter;
        struct probes *all;
        char seal[KW_SEAL_LEN];
    } each[];
};

static void settle(struct probes *probes)
{
    if (--probes->pending)
        return;
    if (!kw_client_is_closed(probes->client))
        *probes->result = probes->found;
    kw_client_release(probes->client);
    free(probes);
}

static void take_head(struct kw_waiter *waiter, struct kw_str reply)
{
    struct probe *probe = KW_CONTAINER(waiter, struct probe, waiter);
    if (kw_str_equal(kw_value_of(reply).text, (struct kw_str){probe->seal, KW_SEAL_LEN}))
        probe->all->found = ENVELOPES_FOUND;
    else if (kw_reply_has_code(reply, "NOPERM") || kw_reply_has_code(reply, "NOAUTH"))
        probe->all->found = ENVELOPES_HIDDEN;
    settle(probe->all);
}

void kw_head_fetch(struct kw_client *client, uint32_t db, struct kw_str key,
                   struct kw_waiter *waiter)
{
    KW_SCOPED_BUF(command);
    kw_head_ask(&command, key);
    struct kw_pool *chores = kw_pool_for_chores(client->pool->login);
    kw_ask(chores ? kw_pool_get(chores->login, db, 2) : NULL, key, &command, 1, waiter);
}

bool kw_guard_looks_at(const struct kw_client *client, const struct kw_call *call,
                       struct kw_keys keys, uint32_t index)
{
    return kw_role_of(call, index) != 'o' &&
           kw_may_be_compressed(client, call->argv[kw_keys_at(keys, index)]);
}

static void probe_key(struct probes *probes, struct probe *probe, struct kw_str key)
{
    struct kw_client *client = probes->client;
    *probe = (struct probe){.waiter.done = take_head, .all = probes};
    kw_seal_of(key, probe->seal);
    if (kw_str_contains(kw_transaction_queued(client), (struct kw_str){probe->seal, KW_SEAL_LEN}))
        probes->found = ENVELOPES_FOUND;
    else if (probes->found == ENVELOPES_NONE && follows_swap(client))
        probes->found = ENVELOPES_SWAPPED;
    probes->pending++;
    kw_head_fetch(client, client->db, key, &probe->waiter);
}

static void start_probes(struct kw_client *client, const struct kw_call *call, bool in_script,
                         enum envelopes *result)
{
    struct kw_keys keys = kw_call_keys(call);
    struct probes *probes = malloc(sizeof *probes + kw_keys_count(keys) * sizeof *probes->each);
    if (!probes)
        return kw_client_close(client);
    *probes = (struct probes){client, 1, ENVELOPES_NONE, result};
    kw_client_hold(client);
    for (uint32_t i = 0; i < kw_keys_count(keys); i++)
        if (kw_guard_looks_at(client, call, keys, i) && !(in_script && reads_a_part(call)))
            probe_key(probes, &probes->each[i], call->argv[kw_keys_at(keys, i)]);
    settle(probes);
}

bool kw_guard_ready(struct kw_request *request)
{
    struct kw_client *client = request->client;
    const struct kw_call *call = request->call;
    if (handling_for(client, call) == KW_GUARDED && !kw_script_access_ready(client, call))
        return false;
    enum kw_handling handling = handling_for(client, call);
    if (!needs_look(client, handling))
        return true;
    enum envelopes *seen = kw_storage_state(request, &kw_compressed_values, sizeof *seen);
    if (!seen)
        kw_client_close(client);
    else if (!*seen && kw_client_idle(client))
        start_probes(client, call, handling == KW_GUARDED, seen);
    if (!seen || !*seen)
        return false;
    if (*seen == ENVELOPES_NONE && handling != KW_GUARDED)
        return true;
    /* A command that Redis would refuse gets Redis's own error, and learns nothing of its keys. Nor
     * would Redis check one that is queued inside a script. */
    enum kw_permission permission = kw_request_ask_permission(request);
    if (permission == KW_PERMISSION_DENIED)
        *seen = ENVELOPES_MOOT;
    return permission != KW_PERMISSION_PENDING;
}

void kw_guard_write(struct kw_buf *out, const struct kw_client *client, const struct kw_call *call,
                    bool shows_seal)
{
    struct kw_keys keys = kw_call_keys(call);
    bool writes = call->command->flags & KW_WRITES;
    KW_SCOPED_BUF(roles);
    kw_script_start(out, writes ? &kw_script_guard : &kw_script_guard_read, keys.count,
                    2 + call->argc);
    for (uint32_t i = 0; i < keys.count; i++) {
        struct kw_str key = call->argv[kw_keys_at(keys, i)];
        kw_write_bulk(out, key);
        kw_buf_printf(&roles, "%c", kw_may_be_compressed(client, key) ? kw_role_of(call, i) : '-');
    }
    if (shows_seal) {
        char seal[KW_SEAL_LEN];
        kw_seal_of(call->argv[2], seal);
        kw_buf_add(&roles, (struct kw_str){seal, sizeof seal});
    }
    kw_write_bulk(out, kw_buf_str(&roles));
    kw_write_bulk_int(out, kw_client_resp(client));
    kw_buf_add(out, kw_value_of(call->raw).items);
    out->failed |= roles.failed;
}

enum kw_verdict kw_guard_screen(struct kw_request *request)
{
    struct kw_client *client = request->client;
    const struct kw_call *call = request->call;
    enum kw_handling handling = handling_for(client, call);
    if (!handling)
        return KW_NEXT;
    const enum envelopes *state = kw_storage_state_find(request, &kw_compressed_values);
    enum envelopes seen = !needs_look(client, handling) ? ENVELOPES_NONE
                          : state                       ? *state
                                                        : ENVELOPES_UNKNOWN;
    if (seen == ENVELOPES_MOOT) {
        kw_route(client, call, kw_request_take(request));
        return KW_TAKEN;
    }
    bool by_get = seen > ENVELOPES_NONE && !carries(client, call);
    if (by_get && !reads_a_part(call))
        return kw_request_answer(request, seen == ENVELOPES_FOUND     ? KW_REPLY_COMPRESSED
                                          : seen == ENVELOPES_SWAPPED ? REPLY_SWAPPED
                                                                      : REPLY_UNCHECKED);
    /* Even a probed command may yet run in the script, under the proxy's login. */
    if ((by_get || kw_handling_of(call) == KW_GUARDED) && !kw_guard_observe(request, by_get))
        return kw_request_answer(request, KW_REPLY_NO_MEMORY);
    if (!by_get && handling != KW_GUARDED)
        return KW_NEXT;
    struct kw_waiter *to = kw_request_take(request);
    KW_SCOPED_BUF(command);
    if (by_get)
        KW_WRITE_COMMAND(&command, KW_STR("GET"), call->argv[1]);
    else
        kw_guard_write(&command, client, call, seen != ENVELOPES_NONE && carries(client, call));
    kw_route_written(client, &command, to);
    return KW_TAKEN;
}

bool kw_guard_send(struct kw_client *client, const struct kw_call *call, struct kw_waiter **to)
{
    if (call->command->flags & KW_SCRIPT && is_in_use(client)) {
        struct kw_waiter *filter = kw_script_filter_for(client, call, *to);
        if (!filter) {
            kw_client_answer(client, *to, KW_REPLY_NO_MEMORY);
            return true;
        }
        *to = filter;
    }
    /* A command that keyweir has no row for might block, or be refused, in a transaction. */
    if (handling_for(client, call) != KW_PROBED || call->command->id == KW_CMD_LEARNED)
        return false;
    kw_watched_exec_send(client, call, *to);
    return true;
}

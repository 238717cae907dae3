/* Keeps commands that cannot see through an envelope away from one. */
#include "proxy/features/storage/compress/compress.h"

#include "policy/bigkeys/scripts.h"
#include "proxy/conn/session/transaction.h"
#include "proxy/features/storage/split/rights.h"
#include "proxy/features/storage/split/stage.h"

#define REPLY_SORT_REACHES \
    KW_STR("-UNSUPPORTED A BY or GET pattern of this SORT could read a value that keyweir " \
           "stores compressed; sort first, and then MGET\r\n")
#define REPLY_SWAPPED \
    KW_STR("-UNSUPPORTED keyweir cannot tell whether this command would meet a compressed " \
           "value after the SWAPDB; send it outside the transaction\r\n")
#define REPLY_UNCHECKED \
    KW_STR("-NOPERM keyweir could not check that this command meets no compressed value; " \
           "its login needs the right to GETRANGE\r\n")

static enum kw_handling handling_for(const struct kw_client *client, const struct kw_call *call)
{
    const struct kw_coverage *coverage = kw_coverage_of(client);
    enum kw_handling handling = coverage ? kw_handling_of(call) : KW_UNAFFECTED;
    struct kw_keys keys = handling ? kw_call_keys(call) : (struct kw_keys){0};
    bool covered = false, may_be_split = false;
    for (uint32_t i = 0; i < kw_keys_count(keys); i++) {
        struct kw_str key = call->argv[kw_keys_at(keys, i)];
        covered = covered || kw_coverage_has(coverage, key);
        may_be_split = may_be_split || (handling == KW_GUARDED &&
                                        (!call->command->type || call->command->id == KW_CMD_SET) &&
                                        kw_split_covers(client, key));
    }
    if (!covered)
        return KW_UNAFFECTED;
    bool scripts = kw_rights_of(client) != KW_RIGHTS_NO_SCRIPTS;
    return handling == KW_GUARDED && (may_be_split || !scripts) ? KW_PROBED : handling;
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
           handling_for(client, call) == KW_GUARDED &&
           kw_coverage_has(kw_coverage_of(client), call->argv[2]);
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
    enum kw_envelopes found;
    bool in_script;        /* so Redis would not check the command as it is queued */
    struct kw_buf dry_run; /* the question whether the login may run it */
    int slot;
    struct kw_waiter permitted;
    struct probe {
        struct kw_waiter waiter;
        struct probes *all;
        char seal[KW_SEAL_LEN];
    } each[];
};

static void take_permission(struct kw_waiter *waiter, struct kw_str reply)
{
    struct probes *probes = KW_CONTAINER(waiter, struct probes, permitted);
    bool refused = kw_value_of(reply).type == '$' || kw_str_starts(reply, KW_STR("-ERR Command '"));
    probes->client->split.envelopes = refused ? KW_ENVELOPES_MOOT : probes->found;
    kw_client_release(probes->client);
    kw_buf_free(&probes->dry_run);
    free(probes);
}

/* A command that Redis would refuse gets Redis's own error, and learns nothing of its keys. */
static void settle(struct probes *probes)
{
    if (--probes->pending)
        return;
    if (probes->found == KW_ENVELOPES_NONE && !probes->in_script)
        return take_permission(&probes->permitted, KW_REPLY_OK);
    struct kw_pool *pool = kw_pool_of_proxy(probes->client->worker, probes->client->db, 2);
    struct kw_backend_request outbound = {kw_buf_str(&probes->dry_run), .slot = probes->slot};
    kw_route_as(probes->dry_run.failed ? NULL : pool, &outbound, &probes->permitted);
}

static void take_head(struct kw_waiter *waiter, struct kw_str reply)
{
    struct probe *probe = KW_CONTAINER(waiter, struct probe, waiter);
    if (kw_str_equal(kw_value_of(reply).text, (struct kw_str){probe->seal, KW_SEAL_LEN}))
        probe->all->found = KW_ENVELOPES_FOUND;
    else if (kw_reply_has_code(reply, "NOPERM") || kw_reply_has_code(reply, "NOAUTH"))
        probe->all->found = KW_ENVELOPES_HIDDEN;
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
           kw_coverage_has(kw_coverage_of(client), call->argv[kw_keys_at(keys, index)]);
}

static void probe_key(struct probes *probes, struct probe *probe, struct kw_str key)
{
    struct kw_client *client = probes->client;
    *probe = (struct probe){.waiter.done = take_head, .all = probes};
    kw_seal_of(key, probe->seal);
    if (kw_str_contains(kw_transaction_queued(client), (struct kw_str){probe->seal, KW_SEAL_LEN}))
        probes->found = KW_ENVELOPES_FOUND;
    else if (probes->found == KW_ENVELOPES_NONE && follows_swap(client))
        probes->found = KW_ENVELOPES_SWAPPED;
    probes->pending++;
    kw_head_fetch(client, client->db, key, &probe->waiter);
}

void kw_dry_run_write(struct kw_buf *out, const struct kw_client *client,
                      const struct kw_call *call)
{
    kw_write_array(out, 3 + call->argc);
    kw_write_word(out, "ACL");
    kw_write_word(out, "DRYRUN");
    kw_write_bulk(out, kw_client_user(client));
    kw_buf_add(out, kw_value_of(call->raw).items);
}

static void start_probes(struct kw_client *client, const struct kw_call *call, bool in_script)
{
    struct kw_keys keys = kw_call_keys(call);
    struct probes *probes = malloc(sizeof *probes + kw_keys_count(keys) * sizeof *probes->each);
    if (!probes)
        return kw_client_close(client);
    *probes =
        (struct probes){client, 1, KW_ENVELOPES_NONE, in_script, .permitted.done = take_permission};
    probes->slot = kw_backend_slot(client->worker, call->argv[kw_keys_at(keys, 0)]);
    kw_dry_run_write(&probes->dry_run, client, call);
    kw_client_hold(client);
    for (uint32_t i = 0; i < kw_keys_count(keys); i++)
        if (kw_guard_looks_at(client, call, keys, i) && !(in_script && reads_a_part(call)))
            probe_key(probes, &probes->each[i], call->argv[kw_keys_at(keys, i)]);
    settle(probes);
}

bool kw_compress_ready(struct kw_client *client, const struct kw_call *call)
{
    if (!kw_deflate_ready(client, call))
        return false;
    enum kw_handling handling = handling_for(client, call);
    if (handling == KW_GUARDED && kw_rights_of(client) == KW_RIGHTS_UNKNOWN) {
        kw_rights_ask(client, call);
        return false;
    }
    if (!needs_look(client, handling) || client->split.envelopes)
        return true;
    if (kw_client_idle(client))
        start_probes(client, call, handling == KW_GUARDED);
    /* With no key to look at, or no link, the look is over and nothing would wake the client. */
    return client->split.envelopes;
}

static bool sort_reaches(const struct kw_client *client, const struct kw_call *call)
{
    for (uint32_t at = 2; at + 1 < call->argc; at++)
        if ((kw_str_is(call->argv[at], "by") || kw_str_is(call->argv[at], "get")) &&
            kw_coverage_reached_by(kw_coverage_of(client), call->argv[at + 1]))
            return true;
    return false;
}

void kw_route_written(struct kw_client *client, const struct kw_buf *command, struct kw_waiter *to)
{
    struct kw_call *call = command->failed ? NULL : kw_call_of_raw(kw_buf_str(command));
    if (call)
        kw_route_call(client, call, 0, to);
    else
        kw_waiter_done(to, KW_REPLY_NO_MEMORY);
    free(call);
}

void kw_guard_write(struct kw_buf *out, const struct kw_client *client, const struct kw_call *call)
{
    struct kw_keys keys = kw_call_keys(call);
    bool writes = call->command->flags & KW_WRITES;
    KW_SCOPED_BUF(roles);
    kw_script_start(out, writes ? &kw_script_guard : &kw_script_guard_read, keys.count,
                    2 + call->argc);
    for (uint32_t i = 0; i < keys.count; i++) {
        struct kw_str key = call->argv[kw_keys_at(keys, i)];
        kw_write_bulk(out, key);
        kw_buf_printf(&roles, "%c",
                      kw_coverage_has(kw_coverage_of(client), key) ? kw_role_of(call, i) : '-');
    }
    if (client->transaction && client->split.envelopes != KW_ENVELOPES_NONE &&
        carries(client, call)) { /* for the look at later commands' keys */
        char seal[KW_SEAL_LEN];
        kw_seal_of(call->argv[2], seal);
        kw_buf_add(&roles, (struct kw_str){seal, sizeof seal});
    }
    kw_write_bulk(out, kw_buf_str(&roles));
    kw_write_bulk_int(out, kw_client_resp(client));
    kw_buf_add(out, kw_value_of(call->raw).items);
    out->failed |= roles.failed;
}

static bool refuse(struct kw_client *client, struct kw_waiter *to, struct kw_str error)
{
    kw_client_answer(client, to, error);
    return true;
}

bool kw_compress_takes(struct kw_client *client, const struct kw_call *call, struct kw_waiter **to)
{
    if (call->command->returns == KW_RETURNS_SORTED && sort_reaches(client, call))
        return refuse(client, *to, REPLY_SORT_REACHES);
    enum kw_handling handling = handling_for(client, call);
    enum kw_envelopes seen =
        needs_look(client, handling) ? client->split.envelopes : KW_ENVELOPES_NONE;
    if (seen == KW_ENVELOPES_MOOT) {
        kw_route(client, call, *to);
        return true;
    }
    bool by_get = seen > KW_ENVELOPES_NONE && !carries(client, call);
    if (by_get && !reads_a_part(call))
        return refuse(client, *to,
                      seen == KW_ENVELOPES_FOUND     ? KW_REPLY_COMPRESSED
                      : seen == KW_ENVELOPES_SWAPPED ? REPLY_SWAPPED
                                                     : REPLY_UNCHECKED);
    if (!handling || (handling == KW_PROBED && !by_get && kw_handling_of(call) != KW_GUARDED))
        return false;
    struct kw_waiter *opener = kw_outcome_for(client, call, by_get, *to);
    if (!opener)
        return refuse(client, *to, KW_REPLY_NO_MEMORY);
    *to = opener;
    if (!by_get && handling != KW_GUARDED)
        return false;
    KW_SCOPED_BUF(command);
    if (by_get)
        KW_WRITE_COMMAND(&command, KW_STR("GET"), call->argv[1]);
    else
        kw_guard_write(&command, client, call);
    kw_route_written(client, &command, opener);
    return true;
}

/* A command that keyweir has no row for might block, or be refused, in a transaction. */
void kw_compress_send(struct kw_client *client, const struct kw_call *call, struct kw_waiter *to)
{
    struct kw_waiter *then = to;
    if (call->command->flags & KW_SCRIPT && !(then = kw_script_filter_for(client, call, to)))
        kw_client_answer(client, to, KW_REPLY_NO_MEMORY);
    else if (handling_for(client, call) == KW_PROBED && call->command->id != KW_CMD_LEARNED)
        kw_watched_exec_send(client, call, then);
    else
        kw_route(client, call, then);
}

/* Keeps commands that cannot see through an envelope away from one. */
#include "proxy/cure/compress/compress.h"

#include "policy/cure/scripts.h"
#include "proxy/session/transaction.h"
#include "proxy/split/rights.h"
#include "proxy/split/stage.h"

#define REPLY_SORT_REACHES \
    KW_STR("-UNSUPPORTED A BY or GET pattern of this SORT could read a value that keyweir " \
           "stores compressed; sort first, and then MGET\r\n")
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
static bool needs_look(const struct kw_client *client, const struct kw_call *call,
                       enum kw_handling handling)
{
    if (handling != KW_GUARDED || !client->transaction || reads_a_part(call))
        return handling == KW_PROBED;
    bool carries = !call->command->type && call->command->last_key == 2;
    return !carries || !kw_coverage_has(kw_coverage_of(client), call->argv[2]);
}

struct probes {
    struct kw_client *client;
    uint32_t pending;
    enum kw_envelopes found;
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
    probes->client->split.envelopes = probes->found;
    kw_client_release(probes->client);
    free(probes);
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
    struct kw_lane *chores = kw_lane_for_chores(client->lane->login);
    kw_split_send(chores ? kw_lane_get(chores->login, db, 2) : NULL, key, &command, waiter);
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
    if (client->transaction &&
        kw_str_contains(kw_transaction_queued(client), (struct kw_str){probe->seal, KW_SEAL_LEN}))
        probes->found = KW_ENVELOPES_FOUND;
    probes->pending++;
    kw_head_fetch(client, client->db, key, &probe->waiter);
}

static void start_probes(struct kw_client *client, const struct kw_call *call)
{
    struct kw_keys keys = kw_call_keys(call);
    struct probes *probes = malloc(sizeof *probes + kw_keys_count(keys) * sizeof *probes->each);
    if (!probes)
        return kw_client_close(client);
    *probes = (struct probes){client, 1, KW_ENVELOPES_NONE};
    kw_client_hold(client);
    for (uint32_t i = 0; i < kw_keys_count(keys); i++)
        if (kw_guard_looks_at(client, call, keys, i))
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
    if (!needs_look(client, call, handling) || client->split.envelopes)
        return true;
    if (kw_client_idle(client))
        start_probes(client, call);
    return false;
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
        needs_look(client, call, handling) ? client->split.envelopes : KW_ENVELOPES_NONE;
    bool by_get = seen > KW_ENVELOPES_NONE;
    if (by_get && !reads_a_part(call))
        return refuse(client, *to,
                      seen == KW_ENVELOPES_FOUND ? KW_REPLY_COMPRESSED : REPLY_UNCHECKED);
    if (!handling || (handling == KW_PROBED && !by_get && kw_handling_of(call) != KW_GUARDED))
        return false;
    struct kw_waiter *opener =
        kw_inflate_for(client, call, by_get ? KW_OPEN_FROM_GET : KW_OPEN_COVERED, *to);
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
    if (call->command->flags & KW_SCRIPT && !(then = kw_strays_for(client, call, to)))
        kw_client_answer(client, to, KW_REPLY_NO_MEMORY);
    else if (handling_for(client, call) == KW_PROBED && call->command->id != KW_CMD_LEARNED)
        kw_shield_send(client, call, then);
    else
        kw_route(client, call, then);
}

#include "proxy/features/storage/split/plan.h"

#include "proxy/features/storage/split/layouts.h"

static bool lists_any(const struct kw_lease *lease, const struct kw_call *call)
{
    struct kw_keys keys = kw_call_keys(call);
    for (uint32_t at = 0; at < kw_keys_count(keys); at++)
        if (kw_split_lists(lease, call->argv[kw_keys_at(keys, at)]))
            return true;
    return false;
}

/* An optimistic read is cheaper than the script, but later writes must wait for it. */
static enum kw_split_way way_of_read(struct kw_client *client, struct kw_split_plan *plan,
                                     bool scripts)
{
    const struct kw_call *call = plan->command.call;
    const struct kw_variant *variant = plan->command.variant;
    enum kw_split_way otherwise = scripts ? KW_WAY_SCRIPT : KW_WAY_SLOW_PATH;
    if (kw_split_owed(client) > kw_split_count(client, KW_READING_OPTIMISTICALLY) ||
        variant->syntax == KW_VARIANT_SCAN || call->command->type == KW_TYPE_ANY)
        return otherwise;
    if (!scripts)
        return KW_WAY_PLAIN_READ;

    struct kw_str key = kw_variant_key(call);
    plan->known = kw_known_find(client->worker->split, client->db, key);
    if (!plan->known)
        return KW_WAY_SCRIPT;
    if (plan->known->state == KW_KNOWN_PLAIN)
        return KW_WAY_PLAIN_READ;
    return plan->known->state == KW_KNOWN_SPLIT && variant->direct &&
                   plan->known->type == call->command->type && kw_client_is_plain(client)
               ? KW_WAY_BUCKET
               : KW_WAY_SCRIPT;
}

static bool crosses_slots(const struct kw_client *client, const struct kw_call *call)
{
    struct kw_backend_request outbound;
    return call->command->id == KW_CMD_SMOVE &&
           !kw_backend_request_of(client->worker, call, &outbound);
}

struct kw_split_plan kw_split_plan(struct kw_client *client, const struct kw_call *call)
{
    struct kw_split_plan plan = {.lease = kw_lease_of(client)};
    if (!plan.lease || kw_registry_is_empty(&plan.lease->registry) ||
        !lists_any(plan.lease, call) || crosses_slots(client, call))
        return plan;
    plan.command =
        (struct kw_split_call){call, kw_variant_of(call), .access = kw_script_access_of(client)};
    plan.command.falls_back = client->worker->backend->clustered && kw_client_is_plain(client) &&
                              !plan.lease->own_login_denied;
    bool scripts = plan.command.access >= KW_SCRIPTS_SOME_KEYS;
    if (!plan.command.variant || (!scripts && (client->transaction || kw_variant_is_on_key(call))))
        plan.way = KW_WAY_PREPARED;
    else if (plan.command.variant->effect == 'r' && !client->transaction)
        plan.way = way_of_read(client, &plan, scripts);
    else
        plan.way = scripts ? KW_WAY_SCRIPT : KW_WAY_SLOW_PATH;
    return plan;
}

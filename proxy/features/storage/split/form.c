#include "proxy/features/storage/split/form.h"

#include "proxy/features/storage/split/bucket_reads.h"
#include "proxy/features/storage/split/candidates.h"
#include "proxy/features/storage/split/jobs/maintenance.h"
#include "proxy/features/storage/split/listing.h"
#include "proxy/features/storage/split/optimistic_read.h"
#include "proxy/features/storage/split/plan.h"
#include "proxy/features/storage/split/prepare.h"
#include "proxy/features/storage/split/slow_path.h"

const enum kw_command_id kw_split_watches[] = {
    KW_CMD_SCAN,  KW_CMD_KEYS,     KW_CMD_RANDOMKEY,    KW_CMD_HSCAN,   KW_CMD_SSCAN,
    KW_CMD_MULTI, KW_CMD_EVAL,     KW_CMD_EVAL_RO,      KW_CMD_EVALSHA, KW_CMD_EVALSHA_RO,
    KW_CMD_FCALL, KW_CMD_FCALL_RO, KW_CMD_SCRIPT_FLUSH, KW_CMD_UNKNOWN,
};

bool kw_split_in_use(const struct kw_lease *lease)
{
    return !kw_registry_is_empty(&lease->registry) ||
           lease->worker->config->policy->summary.has_buckets;
}

/* A registry that has only other forms' patterns leaves no buckets to look after. */
void kw_split_on_registry_read(const struct kw_lease *lease)
{
    const struct kw_registry *registry = &lease->registry;
    if (registry->stamp[0] && !(lease->patterns && kw_registry_is_empty(registry)) &&
        kw_memo_once(lease->worker->split, KW_MEMO_WATCHED, lease->db, kw_str_of(registry->born),
                     1000))
        kw_maintain_db(lease->worker, lease->db);
}

bool kw_may_be_split(const struct kw_client *client, struct kw_str key)
{
    const struct kw_lease *lease = kw_lease_of(client);
    return lease && kw_split_lists(lease, key);
}

/* Whether a transaction is using a key that its rule will split once it is large. */
static bool may_be_split_later(struct kw_client *client, const struct kw_call *call)
{
    if (!client->transaction || call->command->type == KW_TYPE_ANY || !kw_variant_of(call) ||
        kw_client_rule(client, kw_variant_key(call))->buckets == KW_BUCKETS_OFF)
        return false;
    return kw_split_plan(client, call).way == KW_WAY_UNLISTED;
}

/* Whether the call takes an unlisted key elsewhere while keys are being split. Were it delayed for
 * longer than a lease, it could take a marker without its buckets. A renamed one finds them. */
static bool exports_what_may_be_split(struct kw_client *client, const struct kw_call *call,
                                      const struct kw_split_plan *plan)
{
    enum kw_command_id id = call->command->id;
    if ((id != KW_CMD_COPY && id != KW_CMD_DUMP && id != KW_CMD_MOVE && id != KW_CMD_MIGRATE) ||
        plan->way != KW_WAY_UNLISTED || !plan->lease || !kw_call_acts_on_marker(call))
        return false;
    struct kw_keys keys = kw_call_marker_keys(call);
    bool may = !kw_registry_is_empty(&plan->lease->registry);
    for (uint32_t at = 0; at < keys.count && !may; at++)
        may = kw_client_rule(client, call->argv[keys.first + at])->buckets != KW_BUCKETS_OFF;
    struct kw_backend_request outbound;
    return may && kw_backend_request_of(client->worker, call, &outbound);
}

bool kw_split_ready(struct kw_request *request)
{
    struct kw_client *client = request->client;
    const struct kw_call *call = request->call;
    if (call->command->id == KW_CMD_EXEC)
        return kw_prepare_exec_ready(request);
    struct kw_split_plan plan = kw_split_plan(client, call);
    bool exports = exports_what_may_be_split(client, call, &plan);
    if ((plan.way != KW_WAY_UNLISTED || exports || may_be_split_later(client, call)) &&
        kw_script_access_of(client) == KW_SCRIPTS_UNKNOWN)
        return kw_script_access_ready(client, call) && kw_split_ready(request);
    return (plan.way != KW_WAY_PREPARED && !exports) || kw_prepare_ready(request);
}

static void note_plain_use(const struct kw_client *client, const struct kw_call *call,
                           enum kw_plain_use use)
{
    struct kw_lease *lease = kw_lease_of(client);
    struct kw_keys keys = kw_call_keys(call);
    bool has_buckets = client->worker->config->policy->summary.has_buckets;
    for (uint32_t at = 0; at < kw_keys_count(keys); at++) {
        struct kw_str key = call->argv[kw_keys_at(keys, at)];
        kw_plain_use_note(use, client->db, key);
        if (has_buckets && lease && kw_client_rule(client, key)->buckets != KW_BUCKETS_OFF)
            lease->watched_until_ms = kw_now_ms(client->worker) + KW_PLAIN_USE_MS;
    }
}

static bool may_have_become_big(struct kw_client *client, const struct kw_call *call)
{
    if (!client->worker->config->policy->summary.has_buckets ||
        !kw_type_can_split(call->command->type) || !kw_keys_count(kw_call_keys(call)) ||
        call->command->first_key != 1 ||
        !kw_rule_fixed_buckets(kw_client_rule(client, call->argv[1])))
        return false;
    const struct kw_known *known = kw_known_find(client->worker->split, client->db, call->argv[1]);
    return !known || known->state == KW_KNOWN_PLAIN || !kw_may_be_split(client, call->argv[1]);
}

struct kw_str kw_split_sort_refusal(const struct kw_client *client, struct kw_str pattern)
{
    const struct kw_lease *lease = kw_lease_of(client);
    if (!lease || !kw_registry_reached_by(&lease->registry, pattern))
        return KW_STR("");
    KW_METRIC(client->worker, split_commands_refused)++;
    return KW_STR("-UNSUPPORTED This SORT's -> pattern could reach a split key; use HMGET, or run "
                  "keyweir merge --all\r\n");
}

enum kw_verdict kw_split_screen(struct kw_request *request)
{
    struct kw_client *client = request->client;
    const struct kw_call *call = request->call;
    enum kw_command_id id = call->command->id;
    bool is_script = call->command->flags & KW_SCRIPT;
    if (is_script)
        note_plain_use(client, call, KW_PLAIN_FOR_SCRIPT);
    if (may_be_split_later(client, call) && kw_script_access_of(client) == KW_SCRIPTS_DENIED)
        note_plain_use(client, call, KW_PLAIN_FOR_LOGIN);
    if (may_have_become_big(client, call))
        kw_candidate_meet(request);
    /* Without the memory for this, EXEC takes the transaction for an old one, which is safe. */
    if (id == KW_CMD_MULTI && !client->transaction && kw_split_client_of(client))
        client->split->multi_ms = kw_now_ms(client->worker);
    if (client->split && (is_script || id == KW_CMD_SCRIPT_FLUSH || id == KW_CMD_MULTI))
        client->split->sent = 0;
    return KW_NEXT;
}

static enum kw_verdict run_unlisted(struct kw_request *request)
{
    switch (request->call->command->id) {
    case KW_CMD_SCAN:
    case KW_CMD_KEYS:
        return kw_listing_run(request);
    case KW_CMD_RANDOMKEY:
        kw_random_key_run(request->client, request->call, kw_request_take(request));
        return KW_TAKEN;
    case KW_CMD_HSCAN:
    case KW_CMD_SSCAN:
        kw_route_as_plain(request->client, request->call, kw_request_take(request));
        return KW_TAKEN;
    default:
        return KW_NEXT;
    }
}

enum kw_verdict kw_split_run(struct kw_request *request)
{
    struct kw_client *client = request->client;
    const struct kw_call *call = request->call;
    struct kw_split_plan plan = kw_split_plan(client, call);
    /* The barriers saw the call as the client sent it, and an earlier stage may have changed it. */
    if (plan.way != KW_WAY_SCRIPT && client->split && client->split->batch)
        kw_batches_leave(client);
    if (plan.way == KW_WAY_PREPARED || exports_what_may_be_split(client, call, &plan))
        return kw_prepare_run(request);
    if (plan.way == KW_WAY_UNLISTED)
        return run_unlisted(request);
    if (!kw_split_client_of(client))
        return kw_request_answer(request, KW_REPLY_NO_MEMORY);

    struct kw_waiter *to = kw_request_take(request);
    if (plan.way == KW_WAY_SCRIPT)
        kw_batches_add(client, &plan.command, to);
    else if (plan.way == KW_WAY_BUCKET)
        kw_bucket_read_add(client, call, plan.known, to);
    else if (plan.way == KW_WAY_PLAIN_READ)
        kw_optimistic_plain(client, &plan.command, to);
    else
        kw_slow_path_as_plain(client, call, kw_client_reply_slot(client, to));
    return KW_TAKEN;
}

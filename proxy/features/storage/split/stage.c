#include "proxy/features/storage/split/stage.h"

#include "policy/layout/names.h"
#include "protocol/write.h"
#include "proxy/features/storage/compress/compress.h"
#include "proxy/features/storage/split/batches.h"
#include "proxy/features/storage/split/blind.h"
#include "proxy/features/storage/split/candidates.h"
#include "proxy/features/storage/split/listing.h"
#include "proxy/features/storage/split/optimistic_read.h"
#include "proxy/features/storage/split/overwrites.h"
#include "proxy/features/storage/split/prepare.h"
#include "proxy/features/storage/split/random_key.h"
#include "proxy/features/storage/split/rounds.h"
#include "proxy/features/storage/split/slow_path.h"
#include "proxy/features/storage/split/swap.h"
#include "proxy/pipeline/feature.h"
#include "proxy/pipeline/request.h"

const bool kw_split_watches[KW_CMD_COUNT] = {
    [KW_CMD_SCAN] = true,         [KW_CMD_KEYS] = true,       [KW_CMD_RANDOMKEY] = true,
    [KW_CMD_HSCAN] = true,        [KW_CMD_SSCAN] = true,      [KW_CMD_FLUSHDB] = true,
    [KW_CMD_SWAPDB] = true,       [KW_CMD_FLUSHALL] = true,   [KW_CMD_MULTI] = true,
    [KW_CMD_EVAL] = true,         [KW_CMD_EVAL_RO] = true,    [KW_CMD_FCALL] = true,
    [KW_CMD_EVALSHA] = true,      [KW_CMD_EVALSHA_RO] = true, [KW_CMD_FCALL_RO] = true,
    [KW_CMD_SCRIPT_FLUSH] = true,
};

enum way {
    UNCOVERED, /* none of its keys is listed as split */
    PREPARED,
    IN_BUCKET,
    AS_PLAIN,
    IN_SCRIPT,
    BY_SLOW_PATH,
};

struct plan {
    enum way way;
    struct kw_lease *lease;
    struct kw_split_call request;
    struct kw_known *known;
};

static bool covers_any(const struct kw_lease *lease, const struct kw_call *call)
{
    struct kw_keys keys = kw_call_keys(call);
    for (uint32_t at = 0; at < kw_keys_count(keys); at++)
        if (kw_lease_match(lease, call->argv[kw_keys_at(keys, at)]))
            return true;
    return false;
}

/* A guess is cheaper than the script, but later writes must wait for it. */
static enum way way_of_read(struct kw_client *client, struct plan *plan, bool scripts)
{
    const struct kw_call *call = plan->request.call;
    const struct kw_form *form = plan->request.form;
    enum way otherwise = scripts ? IN_SCRIPT : BY_SLOW_PATH;
    if (client->split.owed > client->split.guesses || form->syntax == KW_FORM_SCAN ||
        call->command->type == KW_TYPE_ANY)
        return otherwise;
    if (!scripts)
        return AS_PLAIN;

    struct kw_str key = kw_form_key(call);
    plan->known = kw_known_find(client->worker->split, client->db, key);
    if (!plan->known)
        return IN_SCRIPT;
    if (plan->known->state == KW_KNOWN_PLAIN)
        return AS_PLAIN;
    return plan->known->state == KW_KNOWN_SPLIT && form->direct &&
                   plan->known->type == call->command->type && kw_client_is_plain(client)
               ? IN_BUCKET
               : IN_SCRIPT;
}

static bool crosses_slots(const struct kw_client *client, const struct kw_call *call)
{
    struct kw_backend_request outbound;
    return call->command->id == KW_CMD_SMOVE &&
           !kw_backend_request_of(client->worker, call, &outbound);
}

static struct plan plan_for(struct kw_client *client, const struct kw_call *call)
{
    struct plan plan = {.lease = kw_lease_find(client->worker->split, client->db)};
    if (!plan.lease || kw_registry_is_empty(&plan.lease->registry) ||
        !covers_any(plan.lease, call) || crosses_slots(client, call))
        return plan;
    plan.request = (struct kw_split_call){call, kw_form_of(call), .rights = kw_rights_of(client)};
    plan.request.impatient = client->worker->backend->clustered && kw_client_is_plain(client) &&
                             !plan.lease->own_login_denied;
    bool scripts = plan.request.rights >= KW_RIGHTS_SOME_KEYS;
    if (!plan.request.form || (!scripts && (client->transaction || kw_form_is_on_key(call))))
        plan.way = PREPARED;
    else if (plan.request.form->effect == 'r' && !client->transaction)
        plan.way = way_of_read(client, &plan, scripts);
    else
        plan.way = scripts ? IN_SCRIPT : BY_SLOW_PATH;
    return plan;
}

/* An impatient batch may yet turn into slow paths, which nothing on the same key must overtake. */
static bool may_meet_batch(const struct kw_client *client, const struct kw_call *call)
{
    struct kw_keys keys = kw_call_keys(call);
    for (uint32_t at = 0; at < kw_keys_count(keys); at++)
        if (client->split.slots >> kw_key_slot(call->argv[kw_keys_at(keys, at)]) % 64 & 1)
            return true;
    return !kw_keys_count(keys);
}

/* Whether the command keeps its place behind what the stage still owes the client. If it does
 * not, it waits until the client is idle. */
static bool keeps_order(struct kw_client *client, const struct kw_call *call,
                        const struct plan *plan)
{
    struct kw_split_order *order = &client->split;
    bool reads = call->command->flags & KW_READS;
    if (order->slow_paths || (order->wholes && !reads))
        return false;
    if (order->guesses && !(plan->way == UNCOVERED && reads) &&
        !((plan->way == IN_BUCKET || plan->way == AS_PLAIN) &&
          order->changes == client->worker->split->changes))
        return false;
    if (plan->way == IN_SCRIPT && kw_batches_can_join(client, &plan->request))
        return true;
    return kw_batches_leave(client) && !(order->slots && may_meet_batch(client, call));
}

static bool needs_lease(const struct kw_call *call)
{
    enum kw_command_id id = call->command->id;
    return kw_keys_count(kw_call_keys(call)) || id == KW_CMD_SCAN || id == KW_CMD_EXEC ||
           call->command->flags & KW_SCRIPT;
}

/* Whether a transaction is using a key that its rule will split once it is large. */
static bool may_be_split_later(struct kw_client *client, const struct kw_call *call,
                               const struct plan *plan)
{
    return client->transaction && plan->way == UNCOVERED && call->command->type != KW_TYPE_ANY &&
           kw_form_of(call) && kw_client_rule(client, kw_form_key(call))->buckets != KW_BUCKETS_OFF;
}

/* Whether the call takes a key elsewhere where keys are being split. Were it held up on its way for
 * longer than a lease, it could take a marker alone. One that is renamed still finds its buckets.
 */
static bool exports_what_may_be_split(struct kw_client *client, const struct kw_call *call,
                                      const struct plan *plan)
{
    enum kw_command_id id = call->command->id;
    if ((id != KW_CMD_COPY && id != KW_CMD_DUMP && id != KW_CMD_MOVE && id != KW_CMD_MIGRATE) ||
        plan->way != UNCOVERED || !plan->lease || !kw_call_acts_on_marker(call))
        return false;
    struct kw_keys keys = kw_call_marker_keys(call);
    bool may = !kw_registry_is_empty(&plan->lease->registry);
    for (uint32_t at = 0; at < keys.count && !may; at++)
        may = kw_client_rule(client, call->argv[keys.first + at])->buckets != KW_BUCKETS_OFF;
    struct kw_backend_request outbound;
    return may && kw_backend_request_of(client->worker, call, &outbound);
}

bool kw_split_gate(struct kw_client *client, const struct kw_call *call)
{
    if (needs_lease(call) && !(kw_lease_ready(client) && kw_compress_ready(client, call)))
        return false;
    if (call->command->id == KW_CMD_SWAPDB && !kw_swap_ready(client, call))
        return false;
    struct plan plan = plan_for(client, call);
    bool guarded = exports_what_may_be_split(client, call, &plan);
    if ((plan.way != UNCOVERED || guarded || may_be_split_later(client, call, &plan)) &&
        kw_rights_of(client) == KW_RIGHTS_UNKNOWN) {
        kw_rights_ask(client, call);
        return false;
    }
    if (client->split.owed && !keeps_order(client, call, &plan))
        return false;
    if (call->command->id == KW_CMD_EXEC)
        return kw_prepare_exec_ready(client, plan.lease);
    if (plan.way == PREPARED || guarded)
        return kw_prepare_ready(client, call, plan.lease, kw_rights_of(client));
    kw_prepare_forget(client);
    return true;
}

static void note_plain_use(const struct kw_client *client, const struct kw_call *call,
                           struct kw_lease *lease, enum kw_plain_use use)
{
    struct kw_keys keys = kw_call_keys(call);
    bool has_buckets = client->worker->config->policy->summary.has_buckets;
    for (uint32_t at = 0; at < kw_keys_count(keys); at++) {
        struct kw_str key = call->argv[kw_keys_at(keys, at)];
        kw_plain_use_note(use, client->db, key);
        if (has_buckets && lease && kw_client_rule(client, key)->buckets != KW_BUCKETS_OFF)
            lease->watched_until_ms = kw_now_ms(client->worker) + KW_PLAIN_USE_MS;
    }
}

static bool may_have_become_big(struct kw_client *client, const struct kw_call *call,
                                const struct plan *plan)
{
    enum kw_key_type type = call->command->type;
    if (!client->worker->config->policy->summary.has_buckets ||
        (type != KW_TYPE_HASH && type != KW_TYPE_SET) || !kw_keys_count(kw_call_keys(call)) ||
        call->command->first_key != 1 ||
        !kw_rule_fixed_buckets(kw_client_rule(client, call->argv[1])))
        return false;
    const struct kw_known *known =
        plan->way == UNCOVERED ? NULL
                               : kw_known_find(client->worker->split, client->db, call->argv[1]);
    return !known || known->state == KW_KNOWN_PLAIN;
}

static void run_uncovered(struct kw_client *client, const struct kw_call *call,
                          struct kw_waiter *to)
{
    switch (call->command->id) {
    case KW_CMD_SCAN:
    case KW_CMD_KEYS:
        return kw_listing_run(client, call, to);
    case KW_CMD_RANDOMKEY:
        return kw_random_key_run(client, call, to);
    case KW_CMD_FLUSHDB:
    case KW_CMD_FLUSHALL:
    case KW_CMD_SWAPDB:
        client->split.may_swap = false;
        return kw_lease_run_flush(client, call, to);
    case KW_CMD_MULTI:
        if (!client->transaction)
            client->split.multi_ms = kw_now_ms(client->worker);
        return kw_route(client, call, to);
    default:
        return kw_route_as_plain(client, call, to);
    }
}

void kw_split_pass(struct kw_client *client, const struct kw_call *call, struct kw_waiter *to)
{
    struct plan plan = plan_for(client, call);
    if (plan.way != IN_SCRIPT && client->split.batch)
        kw_batches_leave(client);
    if (call->command->flags & KW_SCRIPT)
        note_plain_use(client, call, plan.lease, KW_PLAIN_FOR_SCRIPT);
    if (may_be_split_later(client, call, &plan) && kw_rights_of(client) == KW_RIGHTS_NO_SCRIPTS)
        note_plain_use(client, call, plan.lease, KW_PLAIN_FOR_LOGIN);
    if (may_have_become_big(client, call, &plan))
        to = kw_candidate_meet(client, call, to);
    if (call->command->flags & KW_SCRIPT || call->command->id == KW_CMD_SCRIPT_FLUSH ||
        call->command->id == KW_CMD_MULTI)
        client->split.sent = 0;
    if (plan.lease && kw_lease_is_blind(plan.lease) && needs_lease(call) &&
        !(call->command->flags & KW_SESSION) && kw_blind_takes(client, call, plan.lease, to))
        return;
    if (kw_prepare_refuses_sort(client, call, plan.lease, to) ||
        (plan.lease && plan.lease->coverage && kw_compress_takes(client, call, &to)))
        return;

    if (exports_what_may_be_split(client, call, &plan))
        plan.way = PREPARED;
    switch (plan.way) {
    case UNCOVERED:
        return run_uncovered(client, call, to);
    case PREPARED:
        return kw_prepare_run(client, call, plan.lease, kw_rights_of(client), to);
    case IN_BUCKET:
        return kw_round_add(client, &plan.request, plan.known, to);
    case AS_PLAIN:
        return kw_optimistic_plain(client, &plan.request, to);
    case IN_SCRIPT:
        return kw_batches_add(client, &plan.request, to);
    case BY_SLOW_PATH:
        return kw_slow_path_as_plain(client, call, kw_client_reply_slot(client, to));
    }
}

void kw_storage_overwrite(struct kw_client *client, const struct kw_call *call, kw_send_fn *send,
                          struct kw_waiter *to)
{
    const struct kw_lease *lease = kw_lease_find(client->worker->split, client->db);
    if (lease && covers_any(lease, call))
        kw_overwrite_run(client, call, lease, kw_rights_of(client), send, to);
    else
        send(client, call, to);
}

bool kw_split_covers(const struct kw_client *client, struct kw_str key)
{
    if (kw_split_is_quiet(client->worker, client->db))
        return false;
    const struct kw_lease *lease = kw_lease_find(client->worker->split, client->db);
    return lease && kw_lease_match(lease, key);
}

bool kw_split_attends(const struct kw_client *client, struct kw_str key)
{
    if (kw_split_is_quiet(client->worker, client->db))
        return false;
    const struct kw_lease *lease = kw_lease_find(client->worker->split, client->db);
    return (lease && kw_lease_is_blind(lease)) || kw_split_covers(client, key) ||
           kw_coverage_has(kw_coverage_of(client), key);
}

bool kw_key_is_listed(struct kw_worker *worker, uint32_t db, struct kw_str key)
{
    const struct kw_lease *lease = kw_lease_find(worker->split, db);
    return lease && kw_registry_find(&lease->registry, key, false);
}

static bool wants(struct kw_client *client, const struct kw_call *call)
{
    return !kw_split_is_quiet(client->worker, client->db) || client->split.owed ||
           kw_split_watches[call->command->id];
}

static bool ready(struct kw_request *request)
{
    return kw_split_ready(request->client, request->call);
}

static enum kw_verdict run(struct kw_request *request)
{
    kw_split_pass(request->client, request->call, kw_request_take(request));
    return KW_TAKEN;
}

const struct kw_stage kw_storage_stage = {.wants = wants,
                                          .run = run,
                                          .ready = ready,
                                          .passes = kw_split_passes,
                                          .on_notice = kw_split_notice};

#include "proxy/split/prepare.h"

#include "policy/layout/marker.h"
#include "policy/layout/scripts.h"
#include "proxy/cure/compress/compress.h"
#include "proxy/session/queue.h"
#include "proxy/session/transaction.h"
#include "proxy/split/background/keeper.h"
#include "proxy/split/overwrites.h"

#define WAY_OUT "run keyweir merge on it first\r\n"

enum {
    MERGED_AT_ONCE = 1024, /* elements */
    FENCE_MS = 1000,
    LASTING_FENCE_MS = 3600 * 1000,
    FENCE_TRUSTED_MS = 250,
    TEND_DELAY_MS = 300
};

static const char too_large[] =
    "-UNSUPPORTED This command needs the key in one piece, and it is a large split key; " WAY_OUT;

/* What to do about a key before a command of each use. */
static const struct need {
    bool merges;
    const char *fence; /* its reason */
    bool lasting;
    const char *refusal;
} needs[] = {
    [KW_USE_STREAM] = {false, "command", false,
                       "-WRONGTYPE Operation against a key holding the wrong kind of value\r\n"},
    [KW_USE_PLAIN] = {true, "command", false, too_large},
    [KW_USE_FIELD_TTL] = {true, "field-ttl", true,
                          "-UNSUPPORTED A split key cannot have field TTLs; " WAY_OUT},
    [KW_USE_SCRIPT] = {false, "script", true,
                       "-UNSUPPORTED A script cannot use a split key; " WAY_OUT},
};

static const struct need only_look = {0};
static const struct need for_limited_login = {
    true, "login", true,
    "-UNSUPPORTED This login may not run the scripts that a split key needs in a transaction; "
    "give it those rights, or " WAY_OUT};

struct preparation {
    struct kw_client *client;
    uint64_t call;
    size_t waiting;
    const char *refusal;
};

struct key_step {
    struct kw_waiter waiter;
    struct preparation *all;
    const struct need *need;
    enum kw_key_type suits; /* for another type, Redis's own WRONGTYPE is the right answer */
    struct kw_lane *lane;
    struct kw_str key;
    char bytes[];
};

/* NULL if there is nothing to do. */
static const struct need *need_of(const struct kw_client *client, const struct kw_call *call,
                                  struct kw_keys keys, uint32_t position, enum kw_rights rights)
{
    enum kw_key_use use = kw_key_use_of(call, keys, position);
    if (use == KW_USE_REPLACES)
        return rights < KW_RIGHTS_SOME_KEYS ? &only_look : NULL;
    if (use == KW_USE_ANY)
        return !kw_form_of(call)              ? NULL
               : rights < KW_RIGHTS_SOME_KEYS ? &for_limited_login
                                              : &needs[KW_USE_PLAIN];
    /* Earlier commands of a transaction may yet delete the key. */
    return &needs[use == KW_USE_STREAM && client->transaction ? KW_USE_PLAIN : use];
}

static enum kw_memo_kind memo_of(const struct need *need)
{
    return need->lasting ? KW_MEMO_FENCED_LONG : KW_MEMO_FENCED;
}

static void end_step(struct preparation *all)
{
    if (--all->waiting)
        return;
    struct kw_client *client = all->client;
    client->split.prepared_call = all->call;
    client->split.prepared_until_ms = kw_now_ms(client->worker) + FENCE_TRUSTED_MS;
    client->split.refusal = all->refusal;
    kw_client_release(client);
    free(all);
}

static const char *refusal_for_error(struct kw_str error)
{
    if (kw_reply_is_loss(error))
        return KW_REPLY_UNREACHABLE.ptr;
    if (kw_reply_has_code(error, "OOM"))
        return "-OOM command not allowed when used memory > 'maxmemory'.\r\n";
    /* Whatever keeps Redis from running a script keeps it from running the command too. */
    if (kw_reply_has_code(error, "BUSY") || kw_reply_has_code(error, "LOADING") ||
        kw_reply_has_code(error, "CLUSTERDOWN") || kw_reply_has_code(error, "MASTERDOWN"))
        return NULL;
    return "-UNSUPPORTED This key may be split, and keyweir was not allowed to check or merge it; "
           "give its login that right, or " WAY_OUT;
}

static const char *judge(const struct key_step *step, struct kw_str reply)
{
    struct kw_client *client = step->all->client;
    struct kw_value result = kw_value_of(reply);
    if (result.type != '*')
        return step->need->refusal ? refusal_for_error(reply) : NULL;
    struct kw_str outcome = kw_value_next(&result.items).text;
    struct kw_marker marker;
    bool found = kw_marker_parse(kw_value_next(&result.items), &marker) == KW_MARKER_OK;
    bool merged = kw_str_is(outcome, "merged");
    KW_METRIC(client->worker, split_keys_merged_for_a_command) += merged;
    if (found && (merged || !step->need->refusal))
        kw_keeper_tend(client->worker, client->db, step->key, &marker, merged ? 0 : TEND_DELAY_MS);
    if (!merged && !kw_str_is(outcome, "plain"))
        return found && step->suits && step->suits != marker.type ? NULL : step->need->refusal;
    if (step->need->fence)
        kw_memo_set(client->worker->split, memo_of(step->need), client->db, step->key,
                    FENCE_TRUSTED_MS);
    return NULL;
}

static void prepared(struct kw_waiter *waiter, struct kw_str reply)
{
    struct key_step *step = KW_CONTAINER(waiter, struct key_step, waiter);
    const char *refusal = judge(step, reply);
    if (refusal)
        step->all->refusal = refusal;
    end_step(step->all);
    kw_lane_unref(step->lane);
    free(step);
}

/* With a node, it follows no redirect. */
static void send_script(struct key_step *step, struct kw_node *node,
                        void (*done)(struct kw_waiter *, struct kw_str))
{
    const struct need *need = step->need;
    KW_SCOPED_BUF(command);
    kw_script_on_key(&command, &kw_script_prepare, step->key, 3);
    kw_write_bulk_int(&command, need->merges ? MERGED_AT_ONCE : 0);
    kw_write_word(&command, need->fence ? need->fence : "");
    kw_write_bulk_int(&command, need->lasting ? LASTING_FENCE_MS : need->fence ? FENCE_MS : 0);
    struct kw_parcel parcel = {
        kw_buf_str(&command), .slot = kw_backend_slot(step->lane->worker, step->key), .node = node};
    step->waiter.done = done;
    kw_route_as(command.failed ? NULL : step->lane, &parcel, &step->waiter);
}

/* No key is split while its slot migrates, so one that has no marker needs no fence. */
static void take_marker(struct kw_waiter *waiter, struct kw_str reply)
{
    struct key_step *step = KW_CONTAINER(waiter, struct key_step, waiter);
    struct kw_marker marker;
    if (kw_marker_of_reply(reply, &marker) != KW_NO_MARKER ||
        (kw_reply_is_error(reply) && !kw_reply_has_code(reply, "WRONGTYPE")))
        return send_script(step, NULL, prepared);
    step->need = &only_look;
    prepared(waiter, KW_STR("*0\r\n"));
}

static void take_first_try(struct kw_waiter *waiter, struct kw_str reply)
{
    struct key_step *step = KW_CONTAINER(waiter, struct key_step, waiter);
    if (!kw_script_was_put_off(reply))
        return prepared(waiter, reply);
    if (!kw_reply_has_code(reply, "ASK") && !kw_reply_has_code(reply, "TRYAGAIN"))
        return send_script(step, NULL, prepared);
    KW_SCOPED_BUF(command);
    kw_marker_ask(&command, step->key);
    waiter->done = take_marker;
    kw_split_send(step->lane, step->key, &command, waiter);
}

static enum kw_key_type type_wanted(const struct kw_command *command)
{
    if (command->type == KW_TYPE_ZSET || command->returns == KW_RETURNS_SORTED)
        return KW_TYPE_SET;
    return command->type == KW_TYPE_STREAM ? KW_TYPE_ANY : command->type;
}

static void start_step(struct preparation *all, struct kw_lane *lane, const struct kw_call *call,
                       struct kw_str key, const struct need *need)
{
    struct key_step *step = lane ? malloc(sizeof *step + key.len) : NULL;
    if (!step) {
        all->refusal = KW_REPLY_NO_MEMORY.ptr;
        return;
    }
    *step = (struct key_step){
        .all = all, .need = need, .suits = type_wanted(call->command), .lane = kw_lane_ref(lane)};
    step->key = (struct kw_str){memcpy(step->bytes, key.ptr, key.len), key.len};
    all->waiting++;
    struct kw_worker *worker = lane->worker;
    if (worker->backend.clustered)
        send_script(step, kw_backend_node(worker, kw_key_slot(key)), take_first_try);
    else
        send_script(step, NULL, prepared);
}

static struct preparation *new_preparation(struct kw_client *client)
{
    struct preparation *all = malloc(sizeof *all);
    if (!all) {
        kw_client_close(client);
        return NULL;
    }
    *all = (struct preparation){.client = client, .waiting = 1};
    kw_client_hold(client);
    return all;
}

static const struct need *unmet_need(struct kw_client *client, const struct kw_call *call,
                                     struct kw_keys keys, uint32_t index,
                                     const struct kw_lease *lease, enum kw_rights rights)
{
    struct kw_str key = call->argv[kw_keys_at(keys, index)];
    const struct need *need = need_of(client, call, keys, kw_keys_at(keys, index), rights);
    bool met = !need || !kw_lease_match(lease, key) ||
               (need->fence && kw_memo_has(client->worker->split, memo_of(need), client->db, key));
    return met ? NULL : need;
}

/* Starts the steps that a call needs, in *all. Returns false if the client must first fall idle,
 * since its earlier commands may be about to create a key. */
static bool start_steps(struct kw_client *client, const struct kw_call *call,
                        const struct kw_lease *lease, enum kw_rights rights,
                        struct preparation **all)
{
    struct kw_worker *worker = client->worker;
    struct kw_keys keys = kw_call_keys(call);
    for (uint32_t at = 0; at < kw_keys_count(keys); at++) {
        struct kw_str key = call->argv[kw_keys_at(keys, at)];
        const struct need *need = unmet_need(client, call, keys, at, lease, rights);
        if (!need)
            continue;
        if (!*all && !(kw_client_idle(client) && (*all = new_preparation(client))))
            return false;
        struct kw_login *login =
            lease->own_login_denied ? client->lane->login : worker->backend.own_login;
        start_step(*all, kw_lane_get(login, client->db, 2), call, key, need);
    }
    return true;
}

/* Returns true if there was nothing to wait for. */
static bool await_steps(struct preparation *all, struct kw_str subject)
{
    if (!all)
        return true;
    all->call = kw_hash(subject);
    end_step(all);
    return false;
}

static bool is_prepared(const struct kw_client *client, struct kw_str subject)
{
    return client->split.prepared_until_ms && client->split.prepared_call == kw_hash(subject);
}

static bool is_freshly_prepared(struct kw_client *client, struct kw_str subject)
{
    if (kw_now_ms(client->worker) >= client->split.prepared_until_ms)
        client->split.prepared_until_ms = 0;
    return is_prepared(client, subject);
}

struct dry_run {
    struct kw_waiter waiter;
    struct preparation *all;
};

/* If Redis will not say, the keys are prepared, which at worst merges a small one. */
static void take_dry_run(struct kw_waiter *waiter, struct kw_str reply)
{
    struct preparation *all = KW_CONTAINER(waiter, struct dry_run, waiter)->all;
    struct kw_client *client = all->client;
    free(waiter);
    if (kw_value_of(reply).type == '$')
        return end_step(all);
    client->split.permitted_call = all->call;
    kw_client_release(client);
    free(all);
}

/* A command that Redis is going to refuse must change nothing, and learn nothing of the key. */
static void ask_whether_permitted(struct kw_client *client, const struct kw_call *call)
{
    struct dry_run *dry_run = malloc(sizeof *dry_run);
    struct preparation *all = dry_run ? new_preparation(client) : NULL;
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
    kw_split_send(kw_lane_of_proxy(client->worker, client->db, 2),
                  call->argv[kw_keys_at(kw_call_keys(call), 0)], &command, &dry_run->waiter);
}

static bool would_change_keys(struct kw_client *client, const struct kw_call *call,
                              const struct kw_lease *lease, enum kw_rights rights)
{
    struct kw_keys keys = kw_call_keys(call);
    for (uint32_t at = 0; at < kw_keys_count(keys); at++) {
        const struct need *need = unmet_need(client, call, keys, at, lease, rights);
        if (need && need->fence)
            return true;
    }
    return false;
}

bool kw_prepare_ready(struct kw_client *client, const struct kw_call *call, struct kw_lease *lease,
                      enum kw_rights rights)
{
    if (is_freshly_prepared(client, call->raw))
        return true;
    if (rights < KW_RIGHTS_ALL_KEYS && !lease->own_login_denied &&
        client->split.permitted_call != kw_hash(call->raw) &&
        would_change_keys(client, call, lease, rights)) {
        ask_whether_permitted(client, call);
        return false;
    }
    struct preparation *all = NULL;
    return start_steps(client, call, lease, rights, &all) && await_steps(all, call->raw);
}

static bool is_the_proxys(const struct kw_call *call)
{
    return call->command->id == KW_CMD_XREVRANGE ||
           (call->command->flags & KW_SCRIPT && call->argc > 1 && kw_script_is_ours(call->argv[1]));
}

bool kw_prepare_exec_ready(struct kw_client *client, struct kw_lease *lease)
{
    if (!client->transaction || !lease || kw_registry_is_empty(&lease->registry) ||
        kw_now_ms(client->worker) < client->split.multi_ms + FENCE_TRUSTED_MS)
        return true;
    struct kw_str queued = kw_transaction_queued(client);
    if (is_freshly_prepared(client, queued)) {
        client->transaction->doomed |= client->split.refusal != NULL;
        client->split.prepared_until_ms = 0;
        return true;
    }
    struct preparation *all = NULL;
    bool started = true;
    for (struct kw_str rest = queued; rest.len && started;) {
        struct kw_call *call = kw_call_of_raw(kw_value_next(&rest).raw);
        if (call && !is_the_proxys(call))
            started = start_steps(client, call, lease, KW_RIGHTS_ALL_KEYS, &all);
        free(call);
    }
    return started && await_steps(all, queued);
}

void kw_prepare_run(struct kw_client *client, const struct kw_call *call, struct kw_lease *lease,
                    enum kw_rights rights, struct kw_waiter *to)
{
    const char *refusal = is_prepared(client, call->raw) ? client->split.refusal : NULL;
    client->split.prepared_until_ms = client->split.permitted_call = 0;
    if (refusal) {
        KW_METRIC(client->worker, split_commands_refused)++;
        kw_client_answer(client, to, kw_str_of(refusal));
    } else if (rights >= KW_RIGHTS_SOME_KEYS && call->command->flags & KW_WRITES) {
        kw_overwrite_run(client, call, lease, to);
    } else {
        kw_compress_route(client, call, to);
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

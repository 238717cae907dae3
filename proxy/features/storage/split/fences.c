#include "proxy/features/storage/split/fences.h"

#include "policy/layout/marker.h"
#include "policy/layout/scripts.h"
#include "protocol/slot.h"
#include "proxy/features/storage/split/damage.h"
#include "proxy/features/storage/split/jobs/maintenance.h"

enum {
    MERGED_AT_ONCE = 1024, /* elements */
    FENCE_MS = 1000,
    LASTING_FENCE_MS = KW_PLAIN_USE_MS
};

struct kw_fencing {
    struct kw_client *client;
    struct kw_fence_result *result;
    size_t waiting;
    const char *refusal;
};

struct key_step {
    struct kw_waiter waiter;
    struct kw_fencing *all;
    const struct kw_need *need;
    enum kw_key_type suits; /* for another type, Redis's own WRONGTYPE is the right answer */
    struct kw_pool *pool;
    struct kw_str key;
    char bytes[];
};

static enum kw_memo_kind memo_of(const struct kw_need *need)
{
    return need->lasting ? KW_MEMO_FENCED_LONG : KW_MEMO_FENCED;
}

bool kw_fence_stands(const struct kw_client *client, struct kw_str key, const struct kw_need *need)
{
    return kw_memo_has(client->worker->split, memo_of(need), client->db, key);
}

void kw_fencing_end(struct kw_fencing *all)
{
    if (--all->waiting)
        return;
    struct kw_client *client = all->client;
    if (!kw_client_is_closed(client))
        *all->result =
            (struct kw_fence_result){kw_now_ms(client->worker) + KW_FENCE_TRUSTED_MS, all->refusal};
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
           "give its login that right, or " KW_WAY_OUT;
}

static const char *judge(const struct key_step *step, struct kw_str reply)
{
    struct kw_client *client = step->all->client;
    struct kw_value result = kw_value_of(reply);
    if (result.type != '*')
        return refusal_for_error(reply);
    struct kw_str outcome = kw_value_next(&result.items).text;
    struct kw_marker marker;
    bool found = kw_marker_parse(kw_value_next(&result.items), &marker) == KW_MARKER_OK;
    bool merged = kw_str_is(outcome, "merged");
    KW_METRIC(client->worker, split_keys_merged_for_a_command) += merged;
    if (found && merged)
        kw_maintain_buckets(client->worker, client->db, step->key, &marker, KW_EVIDENCE_NONE);
    if (kw_str_is(outcome, "damaged")) {
        kw_damage_report(client->worker, client->db, step->key);
        return "-" KW_DAMAGED_TEXT "\r\n";
    }
    if (!merged && !kw_str_is(outcome, "plain"))
        return found && step->suits && step->suits != marker.type ? NULL : step->need->refusal;
    kw_memo_set(client->worker->split, memo_of(step->need), client->db, step->key,
                KW_FENCE_TRUSTED_MS);
    return NULL;
}

static void end_step(struct key_step *step, const char *refusal)
{
    if (refusal)
        step->all->refusal = refusal;
    kw_fencing_end(step->all);
    kw_pool_unref(step->pool);
    free(step);
}

static void prepared(struct kw_waiter *waiter, struct kw_str reply)
{
    struct key_step *step = KW_CONTAINER(waiter, struct key_step, waiter);
    end_step(step, judge(step, reply));
}

static void write_script(struct kw_buf *out, struct kw_str key, const struct kw_need *need)
{
    kw_script_on_key(out, &kw_script_prepare, key, 3);
    kw_write_bulk_int(out, need->merges ? MERGED_AT_ONCE : 0);
    kw_write_word(out, need->fence);
    kw_write_bulk_int(out, need->lasting ? LASTING_FENCE_MS : FENCE_MS);
}

void kw_fence_if_used(const struct kw_lease *lease, struct kw_str key)
{
    bool by_script = kw_plain_use_seen(KW_PLAIN_FOR_SCRIPT, lease->db, key);
    if (!by_script && !kw_plain_use_seen(KW_PLAIN_FOR_LOGIN, lease->db, key))
        return;
    KW_SCOPED_BUF(command);
    write_script(&command, key,
                 &(struct kw_need){.fence = by_script ? "script" : "login", .lasting = true});
    kw_ask(kw_pool_of_proxy(lease->worker, lease->db, 2), key, &command, 1, &kw_ignore);
}

/* With a node, it follows no redirect. */
static void send_script(struct key_step *step, struct kw_node *node,
                        void (*done)(struct kw_waiter *, struct kw_str))
{
    KW_SCOPED_BUF(command);
    write_script(&command, step->key, step->need);
    struct kw_backend_request outbound = {
        kw_buf_str(&command), .slot = kw_backend_slot(step->pool->worker, step->key), .node = node};
    step->waiter.done = done;
    kw_route_as(command.failed ? NULL : step->pool, &outbound, &step->waiter);
}

/* No key is split while its slot migrates, so one that has no marker needs no fence. */
static void take_marker(struct kw_waiter *waiter, struct kw_str reply)
{
    struct key_step *step = KW_CONTAINER(waiter, struct key_step, waiter);
    struct kw_marker marker;
    if (kw_marker_of_reply(reply, &marker) != KW_NO_MARKER ||
        (kw_reply_is_error(reply) && !kw_reply_has_code(reply, "WRONGTYPE")))
        return send_script(step, NULL, prepared);
    end_step(step, NULL);
}

static void take_first_try(struct kw_waiter *waiter, struct kw_str reply)
{
    struct key_step *step = KW_CONTAINER(waiter, struct key_step, waiter);
    if (!kw_script_may_run_elsewhere(reply))
        return prepared(waiter, reply);
    if (!kw_reply_has_code(reply, "ASK") && !kw_reply_has_code(reply, "TRYAGAIN"))
        return send_script(step, NULL, prepared);
    KW_SCOPED_BUF(command);
    kw_marker_ask(&command, step->key);
    waiter->done = take_marker;
    kw_ask(step->pool, step->key, &command, 1, waiter);
}

static enum kw_key_type type_wanted(const struct kw_command *command)
{
    if (command->type == KW_TYPE_ZSET || command->returns == KW_RETURNS_SORTED)
        return KW_TYPE_SET;
    return command->type == KW_TYPE_STREAM ? KW_TYPE_ANY : command->type;
}

void kw_fencing_add(struct kw_fencing *all, const struct kw_call *call, struct kw_str key,
                    const struct kw_need *need)
{
    struct kw_pool *pool = kw_lease_pool(kw_lease_of(all->client), all->client);
    struct key_step *step = pool ? malloc(sizeof *step + key.len) : NULL;
    if (!step) {
        all->refusal = KW_REPLY_NO_MEMORY.ptr;
        return;
    }
    *step = (struct key_step){
        .all = all, .need = need, .suits = type_wanted(call->command), .pool = kw_pool_ref(pool)};
    step->key = (struct kw_str){memcpy(step->bytes, key.ptr, key.len), key.len};
    all->waiting++;
    struct kw_worker *worker = pool->worker;
    if (worker->backend->clustered)
        send_script(step, kw_backend_node(worker, kw_key_slot(key)), take_first_try);
    else
        send_script(step, NULL, prepared);
}

struct kw_fencing *kw_fencing_new(struct kw_client *client, struct kw_fence_result *result)
{
    struct kw_fencing *all = malloc(sizeof *all);
    if (!all) {
        kw_client_close(client);
        return NULL;
    }
    *all = (struct kw_fencing){.client = client, .result = result, .waiting = 1};
    kw_client_hold(client);
    return all;
}

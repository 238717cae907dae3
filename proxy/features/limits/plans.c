#include "proxy/features/limits/plans.h"

#include "proxy/conn/session/transaction.h"

enum {
    MOST_INHERITED = 65536 /* calls in a transaction, or a chain of COPYs would square them */
};

static struct kw_plan *plan_of(struct kw_plans *plans, uint64_t id)
{
    struct kw_plan *plan;
    HASH_FIND(hh, plans->keys, &id, sizeof id, plan);
    if (plan || !(plan = calloc(1, sizeof *plan)))
        return plan;
    plan->id = id;
    HASH_ADD(hh, plans->keys, id, sizeof id, plan);
    if (plan->hh.tbl)
        return plan;
    free(plan);
    return NULL;
}

static bool disturbs(const struct kw_call *call)
{
    if (!kw_command_grows(call->command))
        return kw_command_may_enlarge(call->command);
    struct kw_growth growth = kw_call_growth(call);
    return growth.reach || growth.capped;
}

static const struct kw_planned *planned_at(const struct kw_plan *plan, size_t index)
{
    const void *calls = kw_buf_str(&plan->calls).ptr;
    return index < kw_plan_count(plan) ? (const struct kw_planned *)calls + index : NULL;
}

static void append(struct kw_buf *calls, struct kw_planned planned)
{
    kw_buf_add(calls, (struct kw_str){(const char *)&planned, sizeof planned});
}

static void swap_ways(struct kw_plan *plan)
{
    struct kw_buf calls = plan->calls;
    plan->calls = plan->other;
    plan->other = calls;
}

static bool is_fork(const struct kw_call *call)
{
    enum kw_command_id id = call->command->id;
    return (id == KW_CMD_RENAME || id == KW_CMD_RENAMENX || id == KW_CMD_COPY) &&
           !kw_call_find(call, 3, "db") && !kw_str_equal(call->argv[1], call->argv[2]);
}

static void add_fork(struct kw_plans *plans, const struct kw_call *call)
{
    const struct kw_plan *source = plan_of(plans, kw_key_id(plans->db, call->argv[1]));
    struct kw_plan *heir = plan_of(plans, kw_key_id(plans->db, call->argv[2]));
    if (!source || !heir || (plans->inherited += kw_plan_count(source)) > MOST_INHERITED)
        return;
    kw_buf_clear(&heir->other);
    kw_buf_add(&heir->other, kw_buf_str(&source->calls));
    append(&heir->other, (struct kw_planned){plans->scanned, 1, true});
    append(&heir->calls, (struct kw_planned){plans->scanned, 2, true});
    if (call->command->id == KW_CMD_RENAME || kw_call_find(call, 3, "replace"))
        swap_ways(heir);
    heir->fork = plans->scanned;
    heir->disturbed = true;
    kw_plan_restart(heir);
}

static void add_call(struct kw_plans *plans, const struct kw_call *call)
{
    if (is_fork(call))
        add_fork(plans, call);
    struct kw_keys keys = kw_call_keys(call);
    for (uint32_t i = 0; i < kw_keys_count(keys); i++) {
        struct kw_planned planned = {plans->scanned, kw_keys_at(keys, i), false};
        struct kw_plan *plan = plan_of(plans, kw_key_id(plans->db, call->argv[planned.key_at]));
        const struct kw_planned *last = plan ? planned_at(plan, kw_plan_count(plan) - 1) : NULL;
        if (!plan || (last && last->offset == planned.offset))
            continue;
        append(&plan->calls, planned);
        if (kw_buf_len(&plan->other))
            append(&plan->other, planned);
        plan->disturbed |= disturbs(call);
    }
}

struct kw_plan *kw_plans_get(struct kw_plans *plans, struct kw_client *client, uint64_t id)
{
    struct kw_str queued = kw_transaction_queued(client);
    if (!plans->scanned)
        plans->db = client->pool->db;
    struct kw_str rest = kw_str_skip(queued, KW_MIN(plans->scanned, queued.len));
    for (struct kw_call call; kw_limits_parse(client->worker, &rest, &call);) {
        int64_t db;
        if (call.command->id == KW_CMD_SELECT && call.argc == 2 && kw_str_to_int(call.argv[1], &db))
            plans->db = db;
        else if (call.command->flags & KW_WRITES && kw_call_arity_ok(&call))
            add_call(plans, &call);
        plans->scanned = queued.len - rest.len;
    }
    return plan_of(plans, id);
}

void kw_plans_clear(struct kw_plans *plans)
{
    struct kw_plan *plan = plans->keys;
    HASH_CLEAR(hh, plans->keys);
    while (plan) {
        struct kw_plan *next = plan->hh.next;
        kw_plan_restart(plan);
        kw_buf_free(&plan->calls);
        kw_buf_free(&plan->other);
        free(plan);
        plan = next;
    }
    plans->scanned = plans->inherited = 0;
}

const struct kw_planned *kw_plan_call(const struct kw_plan *plan, struct kw_client *client,
                                      size_t index, struct kw_call *call)
{
    const struct kw_planned *planned = planned_at(plan, index);
    if (!planned)
        return NULL;
    struct kw_str queued = kw_transaction_queued(client);
    struct kw_str rest = kw_str_skip(queued, KW_MIN(planned->offset, queued.len));
    return kw_limits_parse(client->worker, &rest, call) ? planned : NULL;
}

struct kw_str kw_plan_origin(const struct kw_plan *plan, struct kw_client *client,
                             struct kw_str key)
{
    struct kw_call call;
    const struct kw_planned *first = kw_plan_call(plan, client, 0, &call);
    return first ? call.argv[first->key_at] : key;
}

bool kw_plan_turn(struct kw_plan *plan, const struct kw_planned *fork)
{
    if (!kw_buf_len(&plan->other) || fork->offset != plan->fork)
        return false;
    swap_ways(plan);
    kw_buf_free(&plan->other);
    kw_plan_restart(plan);
    return true;
}

void kw_plan_restart(struct kw_plan *plan)
{
    kw_forecast_free(&plan->forecast);
    plan->measured = false;
    plan->applied = 0;
}

#include "proxy/admission/plans.h"

#include "proxy/session/transaction.h"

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

static bool ends_with(const struct kw_plan *plan, size_t offset)
{
    struct kw_str calls = kw_buf_str(&plan->calls);
    return calls.len && !memcmp(calls.ptr + calls.len - sizeof offset, &offset, sizeof offset);
}

static void add_call(struct kw_plans *plans, const struct kw_call *call)
{
    struct kw_keys keys = kw_call_keys(call);
    for (uint32_t i = 0; i < kw_keys_count(keys); i++) {
        struct kw_plan *plan =
            plan_of(plans, kw_key_id(plans->db, call->argv[kw_keys_at(keys, i)]));
        if (!plan || ends_with(plan, plans->scanned))
            continue;
        kw_buf_add(&plan->calls, (struct kw_str){(char *)&plans->scanned, sizeof plans->scanned});
        plan->disturbed |= disturbs(call);
    }
}

struct kw_plan *kw_plans_get(struct kw_plans *plans, struct kw_client *client, uint64_t id)
{
    struct kw_str queued = kw_transaction_queued(client);
    if (!plans->scanned)
        plans->db = client->lane->db;
    struct kw_str rest = kw_str_skip(queued, KW_MIN(plans->scanned, queued.len));
    for (struct kw_call call; kw_admission_parse(client->worker, &rest, &call);) {
        int64_t db;
        if (call.command->id == KW_CMD_SELECT && call.argc == 2 && kw_str_to_int(call.argv[1], &db))
            plans->db = db;
        else if (call.command->flags & KW_WRITES)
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
        free(plan);
        plan = next;
    }
    plans->scanned = 0;
}

bool kw_plan_call(const struct kw_plan *plan, struct kw_client *client, size_t index,
                  struct kw_call *call)
{
    if (index >= kw_plan_count(plan))
        return false;
    size_t offset;
    memcpy(&offset, kw_buf_str(&plan->calls).ptr + index * sizeof offset, sizeof offset);
    struct kw_str queued = kw_transaction_queued(client);
    struct kw_str rest = kw_str_skip(queued, KW_MIN(offset, queued.len));
    return kw_admission_parse(client->worker, &rest, call);
}

void kw_plan_restart(struct kw_plan *plan)
{
    kw_forecast_free(&plan->forecast);
    plan->measured = false;
    plan->applied = 0;
}

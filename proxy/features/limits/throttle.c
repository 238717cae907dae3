/* The `rate` limit. */
#include "proxy/features/limits/checks.h"

enum {
    MOST_COMPARED = 8
};

struct charge {
    struct kw_client *client;
    const struct kw_call *call;
    struct kw_keys keys;
    const struct kw_rule *script_rule;
    bool observed; /* some key that was looked at has a rate that is only observed */
};

static struct charge charge_of(struct kw_client *client, const struct kw_call *call)
{
    struct charge charge = {.client = client, .call = call};
    /* A refused WATCH would leave the transaction behind it unguarded. */
    if (!client->worker->config->policy->summary.has_rate || call->command->flags & KW_SESSION)
        return charge;
    charge.keys = kw_call_keys(call);
    if (call->command->flags & KW_SCRIPT) {
        struct kw_scope scope = kw_scope_of(client);
        charge.script_rule = kw_script_rule(&scope, call, KW_LIMIT_rate);
    }
    return charge;
}

static struct kw_str key_at(const struct charge *charge, uint32_t index)
{
    return charge->call->argv[kw_keys_at(charge->keys, index)];
}

/* NULL for a key that has no rate, or that the call has just named already. */
static const struct kw_rule *rule_at(const struct charge *charge, uint32_t index)
{
    struct kw_str key = key_at(charge, index);
    const struct kw_rule *rule =
        charge->script_rule ? charge->script_rule : kw_client_rule(charge->client, key);
    if (rule->rate.mode == KW_LIMIT_OFF)
        return NULL;
    for (uint32_t back = 1; back <= KW_MIN(index, MOST_COMPARED); back++)
        if (kw_str_equal(key, key_at(charge, index - back)))
            return NULL;
    return rule;
}

static bool spend(const struct charge *charge, uint32_t index, uint64_t rate, int tokens)
{
    const struct kw_client *client = charge->client;
    return kw_rate_spend(client->worker->limits->shared->rates,
                         kw_key_id(client->db, key_at(charge, index)), rate,
                         kw_now_ms(client->worker), tokens);
}

static void refund(const struct charge *charge, uint32_t count, enum kw_limit_mode mode)
{
    for (uint32_t i = 0; i < count; i++) {
        const struct kw_rule *rule = rule_at(charge, i);
        if (rule && rule->rate.mode == mode)
            spend(charge, i, rule->rate.value, -1);
    }
}

/* Pays for the keys whose rate has this mode, all or none. */
static bool pay(struct charge *charge, enum kw_limit_mode mode, struct kw_breach *breach)
{
    for (uint32_t i = 0; i < kw_keys_count(charge->keys); i++) {
        const struct kw_rule *rule = rule_at(charge, i);
        charge->observed |= rule && rule->rate.mode == KW_LIMIT_OBSERVE;
        if (!rule || rule->rate.mode != mode || spend(charge, i, rule->rate.value, 1))
            continue;
        kw_breach_check(breach, rule, KW_LIMIT_rate, rule->rate.value + 1,
                        kw_keys_at(charge->keys, i));
        refund(charge, i, mode);
        return false;
    }
    return true;
}

void kw_throttle(struct kw_client *client, const struct kw_call *call, struct kw_breach *breach)
{
    struct charge charge = charge_of(client, call);
    if (pay(&charge, KW_LIMIT_ENFORCE, breach) && charge.observed)
        pay(&charge, KW_LIMIT_OBSERVE, breach);
}

bool kw_throttle_would_refuse(struct kw_client *client, const struct kw_call *call,
                              struct kw_breach *breach)
{
    struct charge charge = charge_of(client, call);
    if (!pay(&charge, KW_LIMIT_ENFORCE, breach))
        return true;
    refund(&charge, kw_keys_count(charge.keys), KW_LIMIT_ENFORCE);
    return false;
}

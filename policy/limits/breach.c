#include "policy/limits/breach.h"

#include <inttypes.h>

static const struct {
    size_t offset;
    const char *name, *error, *unit;
} limits[] = {
#define X(member, ...) {offsetof(struct kw_rule, member), __VA_ARGS__},
    KW_LIMITS(X)
#undef X
};

const char *kw_limit_name(enum kw_limit_id id)
{
    return limits[id].name;
}

const char *kw_limit_unit(enum kw_limit_id id)
{
    return limits[id].unit;
}

const struct kw_limit *kw_rule_limit(const struct kw_rule *rule, enum kw_limit_id id)
{
    return (const struct kw_limit *)((const char *)rule + limits[id].offset);
}

static bool is_laxer(struct kw_limit a, struct kw_limit b)
{
    return kw_enforced(a) != kw_enforced(b) ? kw_enforced(a) > kw_enforced(b) : a.value > b.value;
}

const struct kw_rule *kw_script_rule(const struct kw_scope *scope, const struct kw_call *call,
                                     enum kw_limit_id id)
{
    struct kw_keys keys = kw_call_keys(call);
    const struct kw_rule *laxest =
        kw_scope_rule(scope, keys.count ? call->argv[keys.first] : KW_STR(""));
    for (uint32_t i = 1; i < keys.count; i++) {
        const struct kw_rule *rule = kw_scope_rule(scope, call->argv[kw_keys_at(keys, i)]);
        if (is_laxer(*kw_rule_limit(rule, id), *kw_rule_limit(laxest, id)))
            laxest = rule;
    }
    return laxest;
}

void kw_breach_set(struct kw_breach *breach, const struct kw_rule *rule, enum kw_limit_id id,
                   uint64_t size, uint32_t key_at)
{
    const struct kw_limit *limit = kw_rule_limit(rule, id);
    *breach = (struct kw_breach){
        .mode = limit->mode, .limit = id, .size = size, .allowed = limit->value, .key_at = key_at};
    memcpy(breach->rule, rule->name, strnlen(rule->name, sizeof breach->rule - 1));
}

void kw_breach_check(struct kw_breach *breach, const struct kw_rule *rule, enum kw_limit_id id,
                     uint64_t size, uint32_t key_at)
{
    const struct kw_limit *limit = kw_rule_limit(rule, id);
    if (size > limit->value && limit->mode > breach->mode)
        kw_breach_set(breach, rule, id, size, key_at);
}

void kw_breach_describe(const struct kw_breach *breach, struct kw_buf *out)
{
    const char *unit = limits[breach->limit].unit;
    kw_buf_printf(out, "%s ", breach->evicted ? "evicted the key:" : limits[breach->limit].error);
    if (breach->limit != KW_LIMIT_rate)
        kw_buf_printf(out, "%" PRIu64 " %s, but ", breach->size, unit);
    kw_buf_printf(out, "%s is %" PRIu64 " %s in rule %s", limits[breach->limit].name,
                  breach->allowed, unit, breach->rule);
    if (breach->advice)
        kw_buf_printf(out, "; %s", breach->advice);
}

void kw_breach_write_error(const struct kw_breach *breach, struct kw_buf *out)
{
    kw_buf_add(out, KW_STR("-"));
    kw_breach_describe(breach, out);
    kw_buf_add(out, KW_STR("\r\n"));
}

#include "policy/limits/values.h"

#include "policy/limits/dump.h"
#include "policy/limits/eviction.h"
#include "policy/limits/growth.h"

static void judge_dump(const struct kw_rule *rule, struct kw_str payload, struct kw_breach *breach)
{
    if (!payload.ptr) {
        /* Its type is not known yet, but one that is far too long for any type needs no more. */
        uint64_t least = payload.len / KW_DUMP_MOST_OVERHEAD;
        if (least > kw_enforced(rule->max_value) && least > kw_enforced(rule->max_bytes) &&
            rule->buckets == KW_BUCKETS_OFF)
            kw_breach_check(breach, rule, KW_LIMIT_max_bytes, payload.len, 1);
        return;
    }
    struct kw_dump dump = kw_dump_read(payload);
    if (dump.type == KW_TYPE_STRING)
        return kw_breach_check(breach, rule, KW_LIMIT_max_value, dump.bytes, 1);
    kw_breach_check(breach, rule, KW_LIMIT_max_item, dump.largest_item, 1);
    if (!kw_rule_splits(rule, dump.type))
        kw_judge_size(rule, dump.type, (struct kw_size){dump.elements, dump.bytes}, 1, breach);
}

static size_t longest(const struct kw_call *call, uint32_t known, struct kw_groups groups,
                      bool names_exist)
{
    const struct kw_stores *stores = &call->command->stores;
    size_t spared =
        names_exist && call->command->effect == KW_EFFECT_MEMBERS ? KW_LONGEST_KNOWN_NAME : 0;
    uint32_t end = KW_MIN(known, groups.first + groups.count * stores->width);
    size_t most = 0;
    for (uint32_t name = groups.first + stores->skip; name < end; name += stores->width) {
        uint32_t group_end = KW_MIN(end, name - stores->skip + stores->width);
        for (uint32_t at = name + (call->argv[name].len <= spared); at < group_end; at++)
            most = KW_MAX(most, call->argv[at].len);
    }
    return most;
}

static void judge_whole_string(const struct kw_scope *scope, const struct kw_call *call,
                               uint32_t at, struct kw_breach *breach)
{
    size_t len = call->argv[at].len;
    if (len <= scope->policy->summary.least_value)
        return;
    uint32_t key_at = kw_key_of_value(call, at);
    const struct kw_rule *rule = kw_scope_rule(scope, call->argv[key_at]);
    if (!kw_rule_evicts(rule, len))
        kw_breach_check(breach, rule, KW_LIMIT_max_value, len, key_at);
}

void kw_judge_values(const struct kw_scope *scope, const struct kw_call *call, uint32_t known,
                     bool names_exist, struct kw_breach *breach)
{
    static const enum kw_limit_id limit_of[] = {[KW_STORES_VALUE] = KW_LIMIT_max_value,
                                                [KW_STORES_ITEM] = KW_LIMIT_max_item,
                                                [KW_STORES_MESSAGE] = KW_LIMIT_max_message};
    const struct kw_stores *stores = &call->command->stores;
    struct kw_groups groups = kw_call_stored(call, known - !call->argv[known - 1].ptr);
    if (!groups.count || groups.first >= known)
        return;
    if (stores->kind == KW_STORES_DUMP) {
        judge_dump(kw_scope_rule(scope, call->argv[1]), call->argv[groups.first], breach);
        return;
    }
    if (kw_command_replaces_strings(call->command)) {
        for (uint32_t at = groups.first + stores->skip; groups.count-- && at < known; at += 2)
            judge_whole_string(scope, call, at, breach);
        return;
    }
    /* With XX, a name is never stored. */
    names_exist =
        names_exist || (known == call->argc && call->command->effect == KW_EFFECT_MEMBERS &&
                        call->argv[known - 1].ptr && !kw_call_growth(call).most.length);
    size_t len = longest(call, known, groups, names_exist);
    if (len <= scope->policy->summary.least_size)
        return;
    enum kw_limit_id limit = limit_of[stores->kind];
    if (call->command->flags & KW_SCRIPT) {
        struct kw_keys keys = kw_call_keys(call);
        kw_breach_check(breach, kw_script_rule(scope, call, limit), limit, len,
                        keys.count ? keys.first : 0);
    } else {
        kw_breach_check(breach, kw_scope_rule(scope, call->argv[1]), limit, len, 1);
    }
}

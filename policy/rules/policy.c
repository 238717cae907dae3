#include "policy/rules/policy.h"

#include "policy/limits/breach.h"
#include "policy/rules/glob.h"
#include "policy/rules/index.h"

#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>

/* A rule with some overrides applied. There are too many combinations to make beforehand, so the
 * first thread to need one adds it to a list that only ever grows. */
struct variant {
    struct kw_rule rule;
    struct variant *next;
};

struct kw_matcher {
    struct kw_policy policy;
    struct kw_policy_draft draft;
    struct kw_arena arena;
    const struct kw_index *index;
    struct variant *_Atomic *variants; /* a list for each rule */
};

static void only_observe(struct kw_rule *rule)
{
    struct kw_limit *limits[] = {&rule->max_value,    &rule->max_item,  &rule->max_message,
                                 &rule->max_elements, &rule->max_bytes, &rule->max_read,
                                 &rule->rate};
    for (size_t i = 0; i < KW_COUNT(limits); i++) {
        if (limits[i]->mode == KW_LIMIT_ENFORCE)
            limits[i]->mode = KW_LIMIT_OBSERVE;
    }
    rule->mode = KW_MODE_OBSERVE;
    rule->hot_action = KW_HOT_REPORT;
    rule->buckets = KW_BUCKETS_OFF;
    rule->compress = KW_UNLIMITED;
}

static struct kw_rule with_overrides(const struct kw_policy_draft *draft, uint32_t index,
                                     uint64_t overrides)
{
    struct kw_rule rule = draft->rules[index];
    rule.index = index;
    rule.overrides = overrides;
    for (uint32_t i = 0; i < draft->override_count; i++) {
        const struct kw_override *override = &draft->overrides[i];
        if (overrides >> i & 1)
            memcpy((char *)&rule + override->offset,
                   (const char *)&override->change + override->offset, override->size);
    }
    if (!rule.max_item.written && rule.max_value.written)
        rule.max_item = rule.max_value;
    return rule;
}

static struct kw_rule resolve(const struct kw_policy_draft *draft, uint32_t index,
                              uint64_t overrides)
{
    struct kw_rule rule = with_overrides(draft, index, overrides);
    if (draft->observe || rule.mode == KW_MODE_OBSERVE)
        only_observe(&rule);
    return rule;
}

static void summarise_rule(struct kw_policy_summary *all, struct kw_rule rule)
{
    enum kw_limit_mode collection = KW_MAX(rule.max_elements.mode, rule.max_bytes.mode);
    all->least_value = KW_MIN(all->least_value, rule.max_value.value);
    all->least_size =
        KW_MIN(all->least_size,
               KW_MIN(all->least_value, KW_MIN(rule.max_item.value, rule.max_message.value)));
    all->has_rate |= rule.rate.mode != KW_LIMIT_OFF;
    all->has_max_read |= rule.max_read.mode != KW_LIMIT_OFF;
    all->enforces_collection_limit |= collection == KW_LIMIT_ENFORCE;
    all->has_buckets |= rule.buckets != KW_BUCKETS_OFF;
    all->has_compress |= rule.compress != KW_UNLIMITED;
    all->has_evict |= rule.on_refusal == KW_REFUSAL_EVICT;
    all->least_hot_qps = KW_MIN(all->least_hot_qps, rule.hot_qps);
    all->least_hot_floor = KW_MIN(all->least_hot_floor, rule.hot_floor);
    all->least_hot_share = KW_MIN(all->least_hot_share, rule.hot_share);
    all->least_hot_window = KW_MIN(all->least_hot_window, rule.hot_window);
}

static struct kw_policy_summary summarise(const struct kw_policy_draft *draft)
{
    struct kw_policy_summary all = {.least_value = KW_UNLIMITED,
                                    .least_size = KW_UNLIMITED,
                                    .least_hot_qps = KW_UNLIMITED,
                                    .least_hot_floor = KW_UNLIMITED,
                                    .least_hot_share = INFINITY,
                                    .least_hot_window = KW_UNLIMITED};
    for (uint32_t i = 0; i < draft->rule_count; i++) {
        summarise_rule(&all, resolve(draft, i, 0));
        /* Observing is left out, since a second override may end it. */
        for (uint32_t j = 0; j < draft->override_count; j++)
            summarise_rule(&all, with_overrides(draft, i, UINT64_C(1) << j));
    }
    return all;
}

struct kw_policy *kw_policy_build(const struct kw_policy_draft *draft)
{
    struct kw_matcher *matcher = calloc(1, sizeof *matcher);
    if (!matcher)
        return NULL;
    struct kw_arena *arena = &matcher->arena;
    struct kw_rule *rules = kw_arena_alloc(arena, draft->rule_count * sizeof *rules);
    matcher->draft = *draft;
    matcher->variants = kw_arena_alloc(arena, draft->rule_count * sizeof *matcher->variants);
    matcher->policy = (struct kw_policy){
        .uniform = draft->rule_count == 1 && !draft->override_count,
        .rules = rules,
        .rule_count = draft->rule_count,
        .summary = summarise(draft),
        .overrides = draft->overrides,
        .override_count = draft->override_count,
        .matcher = matcher,
    };
    if (rules) {
        for (uint32_t i = 0; i < draft->rule_count; i++)
            rules[i] = resolve(draft, i, 0);
        matcher->index = kw_index_build(arena, rules, draft->rule_count);
    }
    if (matcher->index)
        return &matcher->policy;
    kw_policy_free(&matcher->policy);
    return NULL;
}

void kw_policy_free(const struct kw_policy *policy)
{
    if (!policy)
        return;
    struct kw_matcher *matcher = policy->matcher;
    for (uint32_t i = 0; matcher->variants && i < policy->rule_count; i++) {
        for (struct variant *next = matcher->variants[i]; next;) {
            struct variant *variant = next;
            next = variant->next;
            free(variant);
        }
    }
    kw_arena_free(&matcher->arena);
    free(matcher);
}

static bool enforces(struct kw_rule rule)
{
    bool any = false;
    for (int id = 0; id < KW_LIMIT_COUNT; id++)
        any |= kw_rule_limit(&rule, id)->mode == KW_LIMIT_ENFORCE;
    return any;
}

bool kw_policy_enforces(const struct kw_policy *policy)
{
    const struct kw_policy_draft *draft = &policy->matcher->draft;
    for (uint32_t i = 0; i < draft->rule_count; i++) {
        /* One override may set a limit, and another end the observing. */
        if (enforces(policy->rules[i]) || enforces(resolve(draft, i, UINT64_MAX)))
            return true;
        for (uint32_t j = 0; j < draft->override_count; j++)
            if (enforces(resolve(draft, i, UINT64_C(1) << j)))
                return true;
    }
    return false;
}

/* Out of memory, the key keeps its usual rule. */
static const struct kw_rule *find_variant(struct kw_matcher *matcher, uint32_t index,
                                          uint64_t overrides)
{
    struct variant *_Atomic *list = &matcher->variants[index];
    for (const struct variant *known = *list; known; known = known->next) {
        if (known->rule.overrides == overrides)
            return &known->rule;
    }
    struct variant *variant = malloc(sizeof *variant);
    if (!variant)
        return &matcher->policy.rules[index];
    variant->rule = resolve(&matcher->draft, index, overrides);
    do
        variant->next = *list;
    while (!atomic_compare_exchange_weak(list, &variant->next, variant));
    return &variant->rule;
}

const struct kw_rule *kw_policy_search(const struct kw_policy *policy, struct kw_str key,
                                       uint32_t db, struct kw_str user)
{
    uint32_t index =
        kw_index_find(policy->matcher->index, key, db, user.len ? user : KW_STR("default"));
    uint64_t overrides = 0;
    for (uint32_t i = 0; i < policy->override_count; i++)
        overrides |= (uint64_t)kw_glob_match(policy->overrides[i].pattern, key) << i;
    return overrides ? find_variant(policy->matcher, index, overrides) : &policy->rules[index];
}

static bool covers_clients(const struct kw_rule *wide, const struct kw_rule *narrow)
{
    bool covered =
        (narrow->dbs.count || !wide->dbs.count) && (narrow->users.count || !wide->users.count);
    for (size_t i = 0; covered && i < narrow->dbs.count; i++)
        covered = kw_rule_has_db(wide, narrow->dbs.items[i]);
    for (size_t i = 0; covered && i < narrow->users.count; i++)
        covered = kw_rule_has_user(wide, narrow->users.items[i]);
    return covered;
}

const struct kw_rule *kw_policy_shadow(const struct kw_policy *policy, const struct kw_rule *rule,
                                       struct kw_str pattern)
{
    /* No rule before the first that takes one such command can take them all. */
    KW_SCOPED_BUF(key);
    kw_glob_sample(pattern, &key);
    uint32_t first = kw_index_find(policy->matcher->index, kw_buf_str(&key),
                                   rule->dbs.count ? rule->dbs.items[0] : UINT32_MAX,
                                   rule->users.count ? rule->users.items[0] : KW_STR(""));
    for (const struct kw_rule *earlier = &policy->rules[first ? first : 1]; earlier < rule;
         earlier++) {
        struct kw_strs patterns = kw_rule_patterns(earlier);
        for (size_t i = 0; i < patterns.count && covers_clients(earlier, rule); i++) {
            if (kw_glob_covers(patterns.items[i], pattern))
                return earlier;
        }
    }
    return NULL;
}

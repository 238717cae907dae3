/* Builds a policy from rules as they were written. */
#pragma once

#include "policy/rules/rule.h"

struct kw_policy_draft {
    const struct kw_rule *rules; /* the defaults first; the others have inherited from them */
    uint32_t rule_count;
    const struct kw_override *overrides;
    uint32_t override_count;
    bool observe; /* as if every rule had `mode = observe` */
};

/* The policy borrows all that the draft points to. Returns NULL if memory ran out. */
struct kw_policy *kw_policy_build(const struct kw_policy_draft *draft);

/* Takes NULL too. */
void kw_policy_free(const struct kw_policy *policy);

/* Whether some rule or override has a limit that refuses. */
bool kw_policy_enforces(const struct kw_policy *policy);

/* An earlier rule that takes every command that this pattern of `rule` selects, or NULL. */
const struct kw_rule *kw_policy_shadow(const struct kw_policy *policy, const struct kw_rule *rule,
                                       struct kw_str pattern);

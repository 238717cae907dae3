#include "policy/rules/acl.h"

#include "policy/rules/glob.h"
#include "protocol/slot.h"

/* A rule for keys is ~glob or %R~glob, and may open or close a selector's brackets. */
static struct kw_str key_pattern(struct kw_str rule, bool *in_selector)
{
    bool opens = kw_str_starts(rule, KW_STR("("));
    *in_selector |= opens;
    rule = kw_str_skip(rule, opens);
    if (*in_selector && rule.len && rule.ptr[rule.len - 1] == ')') {
        *in_selector = false;
        rule.len--;
    }
    if (!kw_str_starts(rule, KW_STR("~")) && !kw_str_starts(rule, KW_STR("%")))
        return KW_STR("");
    kw_str_cut(&rule, '~');
    return rule;
}

struct kw_str kw_acl_next_non_matching(struct kw_acl_walk *walk, struct kw_str key)
{
    while (walk->rules.len || walk->users.len) {
        if (!walk->rules.len) {
            walk->rules = kw_value_next(&walk->users).text;
            walk->in_selector = false;
            continue;
        }
        struct kw_str pattern = key_pattern(kw_str_cut(&walk->rules, ' '), &walk->in_selector);
        if (pattern.len && !kw_name_is_hidden(pattern) && !kw_glob_match(pattern, key))
            return pattern;
    }
    return KW_STR("");
}

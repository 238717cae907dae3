#include "conf/print.h"

#include "conf/options.h"
#include "conf/text.h"
#include "policy/rules/index.h"
#include "protocol/hash.h"

static void print_option(const struct kw_option *option, const void *owner, struct kw_buf *out)
{
    KW_SCOPED_BUF(value);
    for (size_t item = 0; kw_option_print(option, owner, item, &value); item++) {
        kw_buf_printf(out, "%s = ", option->name);
        kw_buf_add(out, kw_buf_str(&value));
        kw_buf_add(out, KW_STR("\n"));
        kw_buf_clear(&value);
    }
}

static bool is_inherited(const struct kw_option *option, const struct kw_rule *rule,
                         const struct kw_rule *defaults)
{
    /* Comparing the bytes spares nearly all of the printing. */
    return !memcmp((const char *)rule + option->offset, (const char *)defaults + option->offset,
                   option->type->size) ||
           kw_option_same(option, rule, defaults);
}

void kw_rule_print(const struct kw_rule *rule, const struct kw_rule *defaults, struct kw_buf *out)
{
    kw_buf_printf(out, "[%s%s]\n", rule->index ? "rule " : "", rule->name);
    KW_EACH_OPTION (option) {
        if (option->section == KW_UNDER_RULE && !(defaults && is_inherited(option, rule, defaults)))
            print_option(option, rule, out);
    }
}

static bool is_hashed(const struct kw_option *option)
{
    return !(option->flags & KW_OPTION_RESTART) && option->type != &kw_type_path &&
           option->type->notation != KW_WRITTEN_AS_SECRET;
}

static void print_config(const struct kw_config *config, bool for_hash, struct kw_buf *out)
{
    for (enum kw_heading section = 0; section < KW_UNDER_RULE; section++) {
        kw_buf_printf(out, "%s%s\n", section ? "\n" : "", kw_headings[section]);
        KW_EACH_OPTION (option) {
            if (option->section == section && (!for_hash || is_hashed(option)))
                print_option(option, config, out);
        }
    }
    const struct kw_rule *rules = config->policy->rules;
    for (uint32_t i = 0; i < config->policy->rule_count; i++) {
        kw_buf_add(out, KW_STR("\n"));
        kw_rule_print(&rules[i], i ? rules : NULL, out);
    }
}

void kw_config_print(const struct kw_config *config, struct kw_buf *out)
{
    print_config(config, false, out);
}

void kw_config_warn_of_shadows(const struct kw_config *config, struct kw_buf *out)
{
    const struct kw_policy *policy = config->policy;
    for (uint32_t i = 1; i < policy->rule_count; i++) {
        const struct kw_rule *rule = &policy->rules[i];
        struct kw_strs patterns = kw_rule_patterns(rule);
        for (size_t j = 0; j < patterns.count; j++) {
            const struct kw_rule *shadow = kw_policy_shadow(policy, rule, patterns.items[j]);
            if (!shadow)
                continue;
            kw_buf_printf(out, "warning: %s: rule %s never applies to ", rule->place, rule->name);
            kw_text_add_word(out, patterns.items[j]);
            kw_buf_printf(out, ": it is shadowed by rule %s, at %s\n", shadow->name, shadow->place);
        }
    }
}

uint64_t kw_config_hash(const struct kw_config *config)
{
    KW_SCOPED_BUF(text);
    print_config(config, true, &text);
    return XXH64(kw_buf_str(&text).ptr, kw_buf_len(&text), 0);
}

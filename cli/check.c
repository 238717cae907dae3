/* keyweir check: what a policy file means, with no Redis and no secrets. */
#include "cli/output.h"
#include "cli/subcommand.h"
#include "conf/options.h"
#include "conf/print.h"
#include "conf/text.h"
#include "policy/rules/glob.h"

#include <inttypes.h>

static json_t *json_option(const struct kw_option *option, const void *owner)
{
    json_t *values = json_array();
    KW_SCOPED_BUF(text);
    for (size_t item = 0; kw_option_print(option, owner, item, &text); item++) {
        json_array_append_new(values, kw_json_bytes(kw_buf_str(&text)));
        kw_buf_clear(&text);
    }
    if (option->type->item_size && json_array_size(values))
        return values;
    json_t *value = json_incref(json_array_get(values, 0));
    json_decref(values);
    return value;
}

static json_t *json_section(json_t *object, enum kw_heading section, const void *owner)
{
    KW_EACH_OPTION (option) {
        json_t *value = option->section == section ? json_option(option, owner) : NULL;
        if (value)
            json_object_set_new(object, option->name, value);
    }
    return object;
}

static json_t *json_rule(const struct kw_rule *rule)
{
    return json_section(json_pack("{ss ss*}", "name", rule->name, "place", rule->place),
                        KW_UNDER_RULE, rule);
}

static void print_policy(const struct kw_cli *cli, const struct kw_config *config,
                         struct kw_str warnings)
{
    const struct kw_policy *policy = config->policy;
    KW_SCOPED_BUF(text);
    kw_buf_printf(&text, "%016" PRIx64, kw_config_hash(config));
    if (!cli->json) {
        kw_cli_print("; The policy is valid: %u rule%s, hash %s", policy->rule_count - 1,
                     policy->rule_count == 2 ? "" : "s", kw_text_of(&text));
        kw_buf_clear(&text);
        kw_config_print(config, &text);
        fputs(kw_text_of(&text), stdout);
        return;
    }
    json_t *lines = json_array();
    while (warnings.len)
        json_array_append_new(lines, kw_json_bytes(kw_str_cut(&warnings, '\n')));
    json_t *rules = json_array();
    for (uint32_t i = 1; i < policy->rule_count; i++)
        json_array_append_new(rules, json_rule(&policy->rules[i]));
    kw_cli_print_json(json_pack("{ss so so so so so}", "hash", kw_text_of(&text), "warnings", lines,
                                "proxy", json_section(json_object(), KW_UNDER_PROXY, config),
                                "backend", json_section(json_object(), KW_UNDER_BACKEND, config),
                                "defaults", json_rule(policy->rules), "rules", rules));
}

static void print_key(const struct kw_cli *cli, const struct kw_policy *policy, struct kw_str key,
                      uint32_t db)
{
    const char *user = kw_cli_flag(cli, "user") ? kw_cli_flag(cli, "user") : "default";
    const struct kw_rule *rule = kw_policy_match(policy, key, db, kw_str_of(user));
    if (cli->json) {
        kw_cli_print_json(json_pack("{so sI so so}", "key", kw_json_bytes(key), "db",
                                    (json_int_t)db, "user", kw_json_bytes(kw_str_of(user)), "rule",
                                    json_rule(rule)));
        return;
    }
    KW_SCOPED_BUF(text);
    kw_text_add_word(&text, key);
    kw_cli_print("; Key %s, in db %u for user %s, %s%s", kw_text_of(&text), db, user,
                 rule->index ? "gets the rule at " : "matches no rule and gets the defaults",
                 rule->index ? rule->place : "");
    for (uint32_t i = 1; i < (rule->index ? rule->index : policy->rule_count); i++) {
        bool matches = false;
        for (size_t j = 0; j < policy->rules[i].patterns.count; j++)
            matches |= kw_glob_match(policy->rules[i].patterns.items[j], key);
        if (matches)
            kw_cli_print("; The rule at %s matches it only for another --db or --user",
                         policy->rules[i].place);
    }
    kw_buf_clear(&text);
    kw_rule_print(rule, NULL, &text);
    fputs(kw_text_of(&text), stdout);
}

static enum kw_exit check(struct kw_cli *cli)
{
    uint64_t db = 0;
    if (!kw_cli_number(cli, "db", &kw_counts, 0, INT32_MAX, &db))
        return KW_EXIT_USAGE;
    enum kw_exit status = KW_EXIT_FAILED;
    struct kw_config *config = kw_cli_load(cli, cli->argv[0], true, &status);
    if (!config)
        return status;
    KW_SCOPED_BUF(warnings);
    kw_buf_add(&warnings, kw_buf_str(&config->warnings));
    kw_config_warn_of_shadows(config, &warnings);
    const char *key = kw_cli_flag(cli, "key");
    if (key)
        print_key(cli, config->policy, kw_str_of(key), (uint32_t)db);
    else
        print_policy(cli, config, kw_buf_str(&warnings));
    kw_config_unref(config);
    fflush(stdout); /* warnings come last, where they are seen */
    fputs(kw_text_of(&warnings), stderr);
    return kw_buf_len(&warnings) && kw_cli_flag(cli, "strict") ? KW_EXIT_FAILED : KW_EXIT_DONE;
}

const struct kw_subcommand kw_check_subcommand = {
    .name = "check",
    .usage = "FILE [--key KEY]",
    .help = "Validate a policy, and print the rules in effect.",
    .example = "check policy.ini --key user:profile:42",
    .arguments = 1,
    .flags = (const struct kw_cli_flag[]){{"key", "KEY", "Print only the rule that this key gets"},
                                          {"db", "N", "The key's database (0)"},
                                          {"user", "NAME", "The login that uses it (default)"},
                                          {"observe", NULL, "As under keyweir --observe"},
                                          {"strict", NULL, "Fail on a warning too"},
                                          {0}},
    .local = true,
    .run = check,
};

#include "proxy/features/storage/compress/scope.h"

#include "policy/compress/handling.h"
#include "policy/rules/glob.h"
#include "proxy/features/storage/compress/state.h"
#include "proxy/runtime/log.h"
#include "proxy/shared/registry_patterns.h"

enum {
    MET_MS = 10 * 60 * 1000
};

/* A rule's db and user are left aside: the value may be read under any other. */
static const struct kw_str *find_in_rules(const struct kw_policy *policy, kw_glob_test *test,
                                          struct kw_str subject)
{
    static const struct kw_str every_key = {"*", 1};
    for (uint32_t at = 0; policy->summary.has_compress && at < policy->rule_count; at++) {
        const struct kw_rule *rule = &policy->rules[at];
        if (rule->compress == KW_UNLIMITED)
            continue;
        if (!rule->patterns.count && test(every_key, subject))
            return &every_key;
        for (size_t i = 0; i < rule->patterns.count; i++)
            if (test(rule->patterns.items[i], subject))
                return &rule->patterns.items[i];
    }
    for (uint32_t at = 0; at < policy->override_count; at++) {
        const struct kw_override *override = &policy->overrides[at];
        if (override->change.compress && override->change.compress != KW_UNLIMITED &&
            test(override->pattern, subject))
            return &override->pattern;
    }
    return NULL;
}

static bool any_glob(const struct kw_client *client, kw_glob_test *test, struct kw_str subject)
{
    const struct kw_lease *lease = kw_lease_of(client);
    return lease && (kw_patterns_any(lease, &kw_compressed_values, test, subject) ||
                     find_in_rules(client->worker->config->policy, test, subject));
}

static bool was_met(const struct kw_worker *worker, struct kw_str key)
{
    if (kw_now_ms(worker) >= worker->compress->met_until_ms)
        return false;
    uint64_t hash = kw_hash(key);
    return worker->compress->met[hash % KW_MET_KEYS] == hash;
}

bool kw_compress_in_use(const struct kw_lease *lease)
{
    const struct kw_worker *worker = lease->worker;
    return worker->config->policy->summary.has_compress ||
           kw_now_ms(worker) < worker->compress->met_until_ms ||
           kw_patterns_any(lease, &kw_compressed_values, NULL, KW_STR(""));
}

bool kw_may_be_compressed(const struct kw_client *client, struct kw_str key)
{
    return (any_glob(client, kw_glob_match, key) || was_met(client->worker, key)) &&
           !kw_name_is_hidden(key);
}

bool kw_would_compress(const struct kw_client *client, const struct kw_call *call)
{
    struct kw_keys keys = kw_call_keys(call);
    for (uint32_t at = 0; kw_command_sets_strings(call->command) && at < kw_keys_count(keys); at++)
        if (kw_client_rule(client, call->argv[kw_keys_at(keys, at)])->compress != KW_UNLIMITED)
            return true;
    return false;
}

void kw_compress_warn(const struct kw_lease *lease, struct kw_str reason)
{
    kw_log(KW_LOG_WARNING, "values in db %u are not being compressed: %.*s", lease->db,
           (int)reason.len, reason.ptr);
}

static bool may_start_with(struct kw_str glob, struct kw_str prefix)
{
    size_t same = 0;
    int byte = 0;
    while (glob.len && same < prefix.len &&
           (byte = kw_glob_take(&glob)) == (unsigned char)prefix.ptr[same])
        same++;
    return byte < 0 || same == prefix.len;
}

struct kw_str kw_compress_sort_refusal(const struct kw_client *client, struct kw_str pattern)
{
    struct kw_str after = pattern, before = kw_str_cut(&after, '*');
    const char *arrow = after.len ? memmem(after.ptr, after.len, "->", 2) : NULL;
    bool reads_field = arrow && arrow + 2 < after.ptr + after.len;
    if (before.len == pattern.len || reads_field || !any_glob(client, may_start_with, before))
        return KW_STR("");
    return KW_STR("-UNSUPPORTED A BY or GET pattern of this SORT could read a value that keyweir "
                  "stores compressed; sort first, and then MGET\r\n");
}

struct kw_str kw_scope_pattern(const struct kw_client *client, struct kw_str key)
{
    const struct kw_policy *policy = client->worker->config->policy;
    const struct kw_rule *rule = kw_client_rule(client, key);
    for (uint32_t i = 0; i < policy->override_count; i++)
        if (rule->overrides >> i & 1 && policy->overrides[i].change.compress)
            return policy->overrides[i].pattern;
    for (size_t i = 0; i < rule->patterns.count; i++)
        if (kw_glob_match(rule->patterns.items[i], key))
            return rule->patterns.items[i];
    return KW_STR("*");
}

/* Any login that can write can make an envelope, so only a rule's pattern is ever listed. */
void kw_scope_add(struct kw_client *client, struct kw_str key)
{
    struct kw_worker *worker = client->worker;
    struct kw_lease *lease = kw_lease_of(client);
    if (!lease || kw_name_is_hidden(key) ||
        kw_pattern_restore(lease, &kw_compressed_values, key,
                           find_in_rules(worker->config->policy, kw_glob_match, key)))
        return;
    uint64_t hash = kw_hash(key), now = kw_now_ms(worker);
    bool is_first = now >= worker->compress->met_until_ms;
    worker->compress->met[hash % KW_MET_KEYS] = hash;
    worker->compress->met_until_ms = now + MET_MS;
    if (is_first)
        kw_leases_refresh(worker);
}

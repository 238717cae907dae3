#include "conf/config.h"
#include "conf/options.h"
#include "conf/text.h"
#include "policy/rules/glob.h"
#include "policy/rules/index.h"

#include <setjmp.h>
#include <stdlib.h>

#include <cmocka.h>

static struct kw_config *parse(const char *text)
{
    KW_SCOPED_BUF(problems);
    struct kw_config *config = kw_config_parse(text, &problems);
    assert_string_equal(kw_text_of(&problems), "");
    return config;
}

static const struct kw_rule *rule_of(const struct kw_config *config, const char *key)
{
    return kw_policy_match(config->policy, kw_str_of(key), 0, KW_STR(""));
}

static bool matches(const char *pattern, const char *text)
{
    return kw_glob_match(kw_str_of(pattern), kw_str_of(text));
}

static void globs_keep_the_quirks_of_redis(KW_UNUSED void **state)
{
    assert_true(matches("h?l*o", "hello"));
    assert_true(matches("[^a-c]x", "dx"));
    assert_true(matches("[c-a]", "b"));
    assert_true(matches("[ab", "b"));
    assert_true(matches("[\\]]", "]"));
    assert_true(matches("a\\", "a\\"));
    assert_true(matches("*", ""));
    assert_false(matches("a\\*", "ab"));
    assert_false(matches("[]a", "a"));
    assert_false(matches("A", "a"));
}

static void many_stars_take_no_exponential_time(KW_UNUSED void **state)
{
    static char text[100000];
    memset(text, 'a', sizeof text - 1);
    assert_false(matches("*a*a*a*a*a*a*a*a*a*a*a*a*a*a*a*a*a*a*a*a*b", text));
}

static void add_random(struct kw_buf *out, const char *const *parts, size_t count, long most)
{
    for (long left = 1 + lrand48() % most; left > 0; left--)
        kw_buf_add(out, kw_str_of(parts[(size_t)lrand48() % count]));
}

static void add_pattern(struct kw_buf *out, long most)
{
    static const char *const tokens[] = {"a", "b", "ab", ":", "c", "*", "*", "?", "[ab]", "\\*"};
    add_random(out, tokens, KW_COUNT(tokens), most);
}

static void add_key(struct kw_buf *out, long most)
{
    static const char *const bytes[] = {"a", "b", "a", "b", ":", "c", "*", ""};
    add_random(out, bytes, KW_COUNT(bytes), most);
}

static const char *const users[] = {"default", "app", "application", "ops"};

static struct kw_config *random_policy(void)
{
    KW_SCOPED_BUF(text);
    for (long i = lrand48() % 60; i >= 0; i--) {
        kw_buf_printf(&text, "\n[rule r%ld]", i);
        long patterns = lrand48() % 20 ? 1 + lrand48() % 2 : 0;
        for (long left = patterns; left > 0; left--) {
            kw_buf_add(&text, KW_STR("\nmatch = "));
            add_pattern(&text, 7);
        }
        for (long left = lrand48() % 5 - 2; left > 0; left--)
            kw_buf_printf(&text, "\ndb = %ld", lrand48() % 3);
        for (long left = patterns ? lrand48() % 5 - 2 : 1; left > 0; left--)
            kw_buf_printf(&text, "\nuser = %s", users[lrand48() % 4]);
    }
    return parse(kw_text_of(&text));
}

static uint32_t first_by_trying_all(const struct kw_policy *policy, struct kw_str key, uint32_t db,
                                    struct kw_str user)
{
    for (uint32_t i = 1; i < policy->rule_count; i++) {
        const struct kw_rule *rule = &policy->rules[i];
        struct kw_strs patterns = kw_rule_patterns(rule);
        for (size_t j = 0; j < patterns.count; j++) {
            if (kw_rule_has_db(rule, db) && kw_rule_has_user(rule, user) &&
                kw_glob_match(patterns.items[j], key))
                return i;
        }
    }
    return 0;
}

static void the_index_finds_the_first_rule(KW_UNUSED void **state)
{
    srand48(1);
    for (int round = 0; round < 300; round++) {
        struct kw_config *config = random_policy();
        for (int i = 0; i < 300; i++) {
            KW_SCOPED_BUF(key);
            add_key(&key, i % 10 ? 8 : 120);
            uint32_t db = (uint32_t)lrand48() % 4;
            struct kw_str user = kw_str_of(users[lrand48() % 4]);
            assert_int_equal(kw_policy_match(config->policy, kw_buf_str(&key), db, user)->index,
                             first_by_trying_all(config->policy, kw_buf_str(&key), db, user));
        }
        kw_config_unref(config);
    }
}

static void a_covering_pattern_misses_no_key(KW_UNUSED void **state)
{
    srand48(2);
    int covered = 0;
    for (int round = 0; round < 20000; round++) {
        KW_SCOPED_BUF(wide);
        KW_SCOPED_BUF(narrow);
        add_pattern(&wide, 3);
        add_pattern(&narrow, 4);
        assert_true(kw_glob_covers(kw_buf_str(&narrow), kw_buf_str(&narrow)));
        if (!kw_glob_covers(kw_buf_str(&wide), kw_buf_str(&narrow)))
            continue;
        covered++;
        for (int i = 0; i < 50; i++) {
            KW_SCOPED_BUF(key);
            add_key(&key, 5);
            if (kw_buf_len(&key) && kw_glob_match(kw_buf_str(&narrow), kw_buf_str(&key)))
                assert_true(kw_glob_match(kw_buf_str(&wide), kw_buf_str(&key)));
        }
    }
    assert_true(covered > 1000);
}

/* Long literals give the index other shapes than the random policies do. */
static void each_of_a_thousand_rules_gets_its_keys(KW_UNUSED void **state)
{
    static const char *const around[][2] = {{"", ":*"}, {"a:*:", ""}, {"a:*:", ":*"}};
    KW_SCOPED_BUF(text);
    for (int i = 1; i <= 1000; i++)
        kw_buf_printf(&text, "[rule r%d]\nmatch = %steam-%d%s\n", i, around[i % 3][0], i,
                      around[i % 3][1]);
    struct kw_config *config = parse(kw_text_of(&text));
    for (int i = 1; i <= 1100; i++) {
        kw_buf_clear(&text);
        kw_buf_printf(&text, "%steam-%d%s", around[i % 3][0], i, around[i % 3][1]);
        assert_int_equal(rule_of(config, kw_text_of(&text))->index, i <= 1000 ? i : 0);
    }
    kw_config_unref(config);
}

static void a_rule_is_shadowed_only_for_all_its_clients(KW_UNUSED void **state)
{
    struct kw_config *config = parse("[rule a]\nmatch = k:*\ndb = 1, 2\n"
                                     "[rule b]\nmatch = k:[^x]*\nuser = app\n"
                                     "[rule c]\nmatch = k:?\ndb = 2\n"
                                     "[rule d]\nmatch = k:[a-c]*z\nuser = app\ndb = 2, 3\n"
                                     "[rule e]\nmatch = k:*\n");
    const struct kw_rule *rules = config->policy->rules;
    const struct kw_rule *shadows[] = {NULL, NULL, NULL, &rules[1], &rules[2], NULL};
    for (size_t i = 1; i < KW_COUNT(shadows); i++)
        assert_ptr_equal(kw_policy_shadow(config->policy, &rules[i], rules[i].patterns.items[0]),
                         shadows[i]);
    kw_config_unref(config);
}

static void assert_limit(struct kw_limit limit, uint64_t value, enum kw_limit_mode mode)
{
    assert_int_equal(limit.value, value);
    assert_int_equal(limit.mode, mode);
}

static void nothing_is_refused_by_default(KW_UNUSED void **state)
{
    struct kw_config *config = parse("");
    const struct kw_rule *rule = rule_of(config, "k");
    assert_true(config->policy->uniform);
    assert_limit(rule->max_value, 10240, KW_LIMIT_OBSERVE);
    assert_limit(rule->max_item, 10240, KW_LIMIT_OBSERVE);
    assert_limit(rule->max_elements, 5000, KW_LIMIT_OBSERVE);
    assert_limit(rule->rate, KW_UNLIMITED, KW_LIMIT_OFF);
    assert_false(rule->max_elements.written || rule->max_message.written);
    assert_false(config->policy->summary.enforces_collection_limit);
    assert_false(kw_policy_enforces(config->policy));
    kw_config_unref(config);
}

static void max_item_follows_a_written_max_value(KW_UNUSED void **state)
{
    struct kw_config *config = parse("[rule a]\nmatch = a\nmax-value = 1kb\n"
                                     "[rule b]\nmatch = b\nmax-value = off\n"
                                     "[rule c]\nmatch = c\nmax-value = 1kb\nmax-item = 2kb\n"
                                     "[rule d]\nmatch = d\n"
                                     "[defaults]\nmax-value = 3kb observe\n");
    assert_limit(rule_of(config, "a")->max_item, 1024, KW_LIMIT_ENFORCE);
    assert_limit(rule_of(config, "b")->max_item, KW_UNLIMITED, KW_LIMIT_OFF);
    assert_limit(rule_of(config, "c")->max_item, 2048, KW_LIMIT_ENFORCE);
    assert_limit(rule_of(config, "d")->max_item, 3072, KW_LIMIT_OBSERVE);
    assert_int_equal(config->policy->summary.least_size, 1024);
    kw_config_unref(config);
}

static void observing_changes_nothing_for_clients(KW_UNUSED void **state)
{
    struct kw_config *config = parse("[defaults]\nmode = observe\nrate = 9/s\nbuckets = 4\n"
                                     "[rule a]\nmatch = a\nmode = enforce\n");
    assert_limit(rule_of(config, "b")->rate, 9, KW_LIMIT_OBSERVE);
    assert_true(rule_of(config, "b")->rate.written);
    assert_int_equal(rule_of(config, "b")->buckets, KW_BUCKETS_OFF);
    assert_int_equal(rule_of(config, "b")->hot_action, KW_HOT_REPORT);
    assert_limit(rule_of(config, "a")->rate, 9, KW_LIMIT_ENFORCE);
    assert_int_equal(rule_of(config, "a")->buckets, 4);
    kw_config_unref(config);

    config = parse("[proxy]\nobserve = yes\n[rule a]\nmatch = a\nmode = enforce\n"
                   "max-value = 10kb\n");
    assert_limit(rule_of(config, "a")->max_value, 10240, KW_LIMIT_OBSERVE);
    kw_config_unref(config);
}

static void overrides_combine_over_the_rule_of_each_key(KW_UNUSED void **state)
{
    const char *typed[][2] = {
        {"a*", "max-value=1kb"}, {"*z", "rate=5/s"}, {"ab*", "max-value=2kb"}, {"*", "owner=ops"}};
    struct kw_override overrides[KW_COUNT(typed)];
    struct kw_arena arena = {0};
    KW_SCOPED_BUF(why);
    for (size_t i = 0; i < KW_COUNT(typed); i++) {
        assert_true(kw_override_parse(&arena, kw_str_of(typed[i][1]), &overrides[i], &why));
        overrides[i].pattern = kw_str_of(typed[i][0]);
    }
    struct kw_config *loaded = parse("[rule r]\nmatch = ab*\nhot-copies = 3\n");
    struct kw_config *config = kw_config_derive(loaded, loaded, overrides, KW_COUNT(overrides));
    kw_config_unref(loaded);
    kw_arena_free(&arena);

    const struct kw_rule *rule = rule_of(config, "abz");
    assert_string_equal(rule->name, "r");
    assert_string_equal(rule->owner, "ops");
    assert_int_equal(rule->hot_copies, 3);
    assert_limit(rule->max_value, 2048, KW_LIMIT_ENFORCE);
    assert_limit(rule->rate, 5, KW_LIMIT_ENFORCE);
    assert_ptr_equal(rule, rule_of(config, "abcz"));
    assert_limit(rule_of(config, "ax")->max_value, 1024, KW_LIMIT_ENFORCE);
    assert_limit(rule_of(config, "x")->max_value, 10240, KW_LIMIT_OBSERVE);
    assert_true(config->policy->summary.has_rate);
    assert_int_equal(config->policy->summary.least_value, 1024);
    kw_config_unref(config);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(globs_keep_the_quirks_of_redis),
        cmocka_unit_test(many_stars_take_no_exponential_time),
        cmocka_unit_test(the_index_finds_the_first_rule),
        cmocka_unit_test(a_covering_pattern_misses_no_key),
        cmocka_unit_test(each_of_a_thousand_rules_gets_its_keys),
        cmocka_unit_test(a_rule_is_shadowed_only_for_all_its_clients),
        cmocka_unit_test(nothing_is_refused_by_default),
        cmocka_unit_test(max_item_follows_a_written_max_value),
        cmocka_unit_test(observing_changes_nothing_for_clients),
        cmocka_unit_test(overrides_combine_over_the_rule_of_each_key),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

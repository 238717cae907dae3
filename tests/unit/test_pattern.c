#include "conf/text.h"
#include "policy/compress/pattern.h"
#include "policy/rules/glob.h"
#include "protocol/hash.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

static void ids_become_stars(void **state KW_UNUSED)
{
    static const char *const rows[][2] = {
        {"user:1842:cart", "user:*:cart"},
        {"leaderboard", "leaderboard"},
        {"", ""},
        {"session:3f2504e0-4f89-11d3-9a0c-abcdefabcdef", "session:*"},
        {"events:2027-01-02", "events:*"},
        {"api:v2:shard12", "api:v2:shard*"},
        {"feed_77_home", "feed_*_home"},
        {"{tenant9}:i18n", "{tenant*}:i18n"},
        {"inbox:ann@example.org", "inbox:*"},
        {"token:x9Kq2LmZ", "token:*"},
        {"ip:10.0.0.7:hits", "ip:*:hits"},
        {"odd[a]*:\x01\x02", "odd\\[a\\]\\*:*"},
    };
    for (size_t i = 0; i < KW_COUNT(rows); i++) {
        KW_SCOPED_BUF(glob);
        kw_pattern_add(&glob, kw_str_of(rows[i][0]));
        assert_string_equal(kw_text_of(&glob), rows[i][1]);
    }
}

static void siblings_are_grouped(void **state KW_UNUSED)
{
    const struct kw_str keys[] = {
        KW_STR("user:ann:cart"), KW_STR("queue:mail"),    KW_STR("user:bob:cart"),
        KW_STR("user:7:cart"),   KW_STR("user:eve:cart"), KW_STR("queue:sms"),
        KW_STR("user:8:cart"),
    };
    struct kw_patterns patterns;
    assert_true(kw_patterns_group(&patterns, keys, KW_COUNT(keys)));
    assert_int_equal(patterns.count, 3);
    assert_string_equal(kw_text_of(&patterns.globs[0]), "user:*:cart");
    assert_memory_equal(patterns.of, ((size_t[]){0, 1, 0, 0, 0, 2, 0}), sizeof(size_t[7]));
    kw_patterns_free(&patterns);
}

static void every_key_matches_its_pattern(void **state KW_UNUSED)
{
    enum {
        KEYS = 3000,
        LONGEST = 300
    };
    static const char alphabet[] = "abz19::-.*[\\@{\xc3\0";
    static char bytes[KEYS][LONGEST];
    static struct kw_str keys[KEYS];
    unsigned seed = 8;
    for (size_t i = 0; i < KEYS; i++) {
        keys[i] = (struct kw_str){bytes[i], (size_t)rand_r(&seed) % (i % 50 ? 8 : LONGEST)};
        for (size_t j = 0; j < keys[i].len; j++)
            bytes[i][j] = alphabet[rand_r(&seed) % (sizeof alphabet - 1)];
    }
    struct kw_patterns patterns;
    assert_true(kw_patterns_group(&patterns, keys, KEYS));
    for (size_t i = 0; i < KEYS; i++)
        assert_true(kw_glob_match(kw_buf_str(&patterns.globs[patterns.of[i]]), keys[i]));
    kw_patterns_free(&patterns);
}

int main(void)
{
    kw_hash_seed(KW_STR("pattern"));
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ids_become_stars),
        cmocka_unit_test(siblings_are_grouped),
        cmocka_unit_test(every_key_matches_its_pattern),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

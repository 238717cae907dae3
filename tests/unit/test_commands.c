#include "protocol/buf.h"
#include "tests/unit/words.h"

#include <ctype.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>

#include <cmocka.h>

static void every_row_is_found_in_any_case(KW_UNUSED void **state)
{
    for (int id = KW_CMD_LEARNED + 1; id < KW_CMD_COUNT; id++) {
        const struct kw_command *command = kw_command_get(id);
        assert_int_equal(command->id, id);
        for (int every = 1; every <= 64; every *= 2) {
            char line[64] = {0};
            for (int at = 0; command->name[at]; at++) {
                int letter = command->name[at] == '|' ? ' ' : command->name[at];
                line[at] = (char)((at + 1) % every ? letter : toupper(letter));
            }
            assert_ptr_equal(call_of(line)->command, command);
        }
    }
}

static void near_misses_are_unknown(KW_UNUSED void **state)
{
    const char *lines[] = {"''",
                           "g",
                           "ge",
                           "gett",
                           "geet",
                           "unknown",
                           "learned",
                           "client|id",
                           "client no",
                           "client get",
                           "client ''",
                           "setname",
                           "host\x1a",
                           "eval\x7fro",
                           "restore\rasking",
                           "zremrangebyranc"};
    for (size_t i = 0; i < KW_COUNT(lines); i++)
        assert_int_equal(call_of(lines[i])->command->id, KW_CMD_UNKNOWN);
    assert_true(call_of("nosuch")->command->flags & KW_SESSION);
    assert_false(kw_call_arity_ok(call_of("client")));
    assert_true(kw_call_arity_ok(call_of("command")));
}

static void add_word(struct kw_buf *words, struct kw_str word)
{
    kw_buf_printf(words, "%s%.*s", kw_buf_len(words) ? " " : "", (int)word.len, word.ptr);
}

static void assert_words(struct kw_buf *words, const char *line, const char *expected)
{
    struct kw_str found = kw_buf_str(words);
    if (!kw_str_equal(found, kw_str_of(expected)))
        fail_msg("%s: got \"%.*s\"", line, (int)found.len, found.ptr);
}

static void keys_are_found(KW_UNUSED void **state)
{
    static const char *const cases[][2] = {
        {"get a", "a"},
        {"get", ""},
        {"get a b", ""},
        {"mset a 1 b 2", "a b"},
        {"blpop a b 0", "a b"},
        {"bitop and d a b", "d a b"},
        {"object encoding a", "a"},
        {"eval s 2 a b c", "a b"},
        {"eval s 0 a", ""},
        {"eval s 3 a b", ""},
        {"eval s -1 a", ""},
        {"eval s 9223372036854775807 a", ""},
        {"zunionstore d 2 a b weights 1 2", "a b d"},
        {"blmpop 0 2 a b left", "a b"},
        {"msetex 2 a 1 b 2 ex 5", "a b"},
        {"xread count 1 streams a streams 0 0", "a streams"},
        {"xreadgroup group streams streams streams a >", "a"},
        {"xread streams a b 0", ""},
        {"sort a by store get store", "a"},
        {"sort a store b limit 0 1 store c", "a c"},
        {"georadiusbymember a store 1 km storedist d", "a d"},
        {"migrate h 1 a 0 5", "a"},
        {"migrate h 1 '' 0 5 auth keys keys a b", "a b"},
        {"spublish channel m", ""},
        {"zadd a nx 1 m", "a"},
    };
    for (size_t i = 0; i < KW_COUNT(cases); i++) {
        const struct kw_call *call = call_of(cases[i][0]);
        struct kw_keys keys = kw_call_keys(call);
        KW_SCOPED_BUF(words);
        for (uint32_t key = 0; key < kw_keys_count(keys); key++)
            add_word(&words, call->argv[kw_keys_at(keys, key)]);
        assert_words(&words, cases[i][0], cases[i][1]);
    }
    assert_int_equal(kw_call_routing_keys(call_of("ssubscribe a b")).count, 2);
    assert_int_equal(kw_call_routing_keys(call_of("sunsubscribe")).count, 0);
}

static void stored_arguments_are_found(KW_UNUSED void **state)
{
    static const char *const cases[][2] = {
        {"set k v ifeq old", "v"},
        {"setex k 5 v", "v"},
        {"mset a 1 b 2", "1 2"},
        {"mset a 1 b", ""},
        {"msetex 2 a 1 b 2 ex 5", "1 2"},
        {"hset k f v g w", "f v g w"},
        {"hsetex k fnx ex 5 fields 1 f v", "f v"},
        {"linsert k before pivot v", "v"},
        {"zadd k NX ch 1 a inf nx", "a nx"},
        {"geoadd k xx 1 2 a", "a"},
        {"xadd k * f v", "f v"},
        {"xadd k nomkstream maxlen ~ 5 limit 9 1-* maxlen v", "maxlen v"},
        {"xadd k idmp p i minid 5 * f v", "f v"},
        {"xadd k maxlen ~ 5", ""},
        {"eval body 1 k a b", "a b"},
        {"eval_ro body 1 k a", ""},
        {"srem k m", ""},
        {"smove a b m", ""},
        {"pfadd k m", ""},
    };
    for (size_t i = 0; i < KW_COUNT(cases); i++) {
        const struct kw_call *call = call_of(cases[i][0]);
        struct kw_stores stores = call->command->stores;
        struct kw_groups groups = kw_call_stored(call, call->argc);
        KW_SCOPED_BUF(words);
        for (uint32_t at = 0; at < groups.count * stores.width; at++)
            if (at % stores.width >= stores.skip)
                add_word(&words, call->argv[groups.first + at]);
        assert_words(&words, cases[i][0], cases[i][1]);
    }
}

static void only_some_calls_block(KW_UNUSED void **state)
{
    assert_true(kw_call_blocks(call_of("blpop a 0")));
    assert_true(kw_call_blocks(call_of("xread count 1 BLOCK 0 streams a $")));
    assert_false(kw_call_blocks(call_of("xread streams block 0")));
    assert_false(kw_call_blocks(call_of("xreadgroup group block block streams a >")));
    assert_false(kw_call_blocks(call_of("lpop a")));
}

static void positions_stay_within_any_call(KW_UNUSED void **state)
{
    const char *words[] = {"0",     "1",      "2",  "-1", "streams", "group", "store", "keys",
                           "auth2", "fields", "nx", "~",  "maxlen",  "idmp",  "*",     ""};
    struct kw_str argv[12];
    uint32_t random = 1;
    for (int round = 0; round < 400 * KW_CMD_COUNT; round++) {
        for (size_t at = 0; at < KW_COUNT(argv); at++) {
            random = random * 1664525 + 1013904223;
            argv[at] = kw_str_of(words[random >> 28]);
        }
        uint32_t argc = 1 + (random >> 8) % KW_COUNT(argv);
        struct kw_call call = {.command = kw_command_get(round % KW_CMD_COUNT),
                               .argv = argv + KW_COUNT(argv) - argc,
                               .argc = argc};
        struct kw_keys keys = kw_call_keys(&call);
        for (uint32_t key = 0; key < kw_keys_count(keys); key++)
            assert_in_range(kw_keys_at(keys, key), 1, argc - 1);
        struct kw_groups groups = kw_call_stored(&call, argc);
        assert_true(groups.first + groups.count * call.command->stores.width <= argc);
    }
}

static void a_memo_recalls_only_the_same_command(void **state KW_UNUSED)
{
    static const char *const lines[] = {
        "GET k",     "GET k",         "SET k v",           "get k",         "HGET k f",
        "GE k",      "OBJECT FREQ k", "OBJECT REFCOUNT k", "ZRANGEBYLEX k", "XXXNGEBYLEX k",
        "HINCRBY k", "ZINCRBY k",     "BITCOUNT k",        "BITCOUNT k",    "XBITCOUNT k"};
    struct kw_command_memo memo = {0};
    for (size_t i = 0; i < KW_COUNT(lines); i++) {
        struct kw_str words[3];
        uint32_t count = 0;
        for (struct kw_str rest = kw_str_of(lines[i]); rest.len;)
            words[count++] = kw_str_cut(&rest, ' ');
        struct kw_call *call = kw_call_new(words, count);
        assert_ptr_equal(kw_command_recall(&memo, call), call->command);
        free(call);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_memo_recalls_only_the_same_command),
        cmocka_unit_test(every_row_is_found_in_any_case),
        cmocka_unit_test(near_misses_are_unknown),
        cmocka_unit_test(keys_are_found),
        cmocka_unit_test(stored_arguments_are_found),
        cmocka_unit_test(only_some_calls_block),
        cmocka_unit_test(positions_stay_within_any_call),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

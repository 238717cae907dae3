/* What can be told of a call from its arguments. */
#include "policy/limits/forecast.h"
#include "policy/limits/reads.h"
#include "policy/limits/values.h"
#include "tests/unit/words.h"

#include <inttypes.h>
#include <setjmp.h>

#include <cmocka.h>

static struct kw_rule rule = {.name = "test",
                              .max_value = {4, KW_LIMIT_ENFORCE},
                              .max_item = {5, KW_LIMIT_ENFORCE},
                              .max_message = {6, KW_LIMIT_OBSERVE},
                              .max_elements = {10, KW_LIMIT_ENFORCE},
                              .max_bytes = {100, KW_LIMIT_ENFORCE}};
static const struct kw_policy policy = {
    .uniform = true, .rules = &rule, .summary = {.least_value = 4, .least_size = 4}};
static const struct kw_scope scope = {.policy = &policy};

struct example {
    const char *line;
    uint64_t expected;
};

static void check(const struct example *example, uint64_t (*figure)(const struct kw_call *call))
{
    for (; example->line; example++) {
        uint64_t found = figure(call_of(example->line));
        if (found != example->expected)
            fail_msg("%s: got %" PRIu64, example->line, found);
    }
}

static uint64_t verdict(const struct kw_call *call)
{
    struct kw_breach breach = {0};
    kw_judge_values(&scope, call, call->argc, false, &breach);
    return breach.mode;
}

static void only_what_is_stored_is_judged(KW_UNUSED void **state)
{
    check((const struct example[]){{"set a-long-key 1234", KW_LIMIT_OFF},
                                   {"set k 12345", KW_LIMIT_ENFORCE},
                                   {"mset a 1 a-long-key 2", KW_LIMIT_OFF},
                                   {"mset a 1 b 12345", KW_LIMIT_ENFORCE},
                                   {"rpush k 12345", KW_LIMIT_OFF},
                                   {"rpush k 1 123456", KW_LIMIT_ENFORCE},
                                   {"zadd k 1234567 m", KW_LIMIT_OFF},
                                   {"zadd k xx 1 123456", KW_LIMIT_OFF},
                                   {"lrem k 0 123456", KW_LIMIT_OFF},
                                   {"eval a-long-body 1 a-long-key 1", KW_LIMIT_OFF},
                                   {"eval s 0 123456", KW_LIMIT_ENFORCE},
                                   {"publish c 1234567", KW_LIMIT_OBSERVE},
                                   {0}},
          verdict);
}

/* The first argument whose header is enough for a refusal. */
static uint64_t refused_at(const struct kw_call *whole)
{
    for (uint32_t known = 2; known <= whole->argc; known++) {
        struct kw_str argv[16] = {0};
        memcpy(argv, whole->argv, known * sizeof *argv);
        argv[known - 1].ptr = NULL;
        struct kw_call call = {.command = whole->command, .argv = argv, .argc = whole->argc};
        struct kw_breach breach = {0};
        kw_judge_values(&scope, &call, known, false, &breach);
        if (kw_breach_refuses(&breach))
            return known - 1;
    }
    return 0;
}

static void a_header_is_enough(KW_UNUSED void **state)
{
    check((const struct example[]){{"set k 12345 ex 100000", 2},
                                   {"msetex 2 a 1 b 12345 nx", 5},
                                   {"xadd k maxlen ~ 1000000 * 123456 v", 6},
                                   {"zadd k nx ch 1000000 123456", 5},
                                   {"hsetex k px 1000000 fields 1 f 123456", 7},
                                   {"evalsha 123456 1 1234567 123456", 4},
                                   {"set k 1 ifeq 123456", 0},
                                   {0}},
          refused_at);
}

static uint64_t reach(const struct kw_call *call)
{
    return kw_call_growth(call).reach;
}

static void offsets_imply_sizes(KW_UNUSED void **state)
{
    check((const struct example[]){{"setrange k 10 abc", 13},
                                   {"setrange k 10 ''", 0},
                                   {"setrange k -1 a", 0},
                                   {"setrange k 9223372036854775807 a", 1ULL << 63},
                                   {"setbit k 7 0", 1},
                                   {"setbit k 8 0", 2},
                                   {"bitfield k get u8 8000", 0},
                                   {"bitfield k set u8 1 0", 2},
                                   {"bitfield k overflow sat incrby i64 #2 1 set u1 0 1", 24},
                                   {0}},
          reach);
}

static void reads_are_bounded_by_arguments(KW_UNUSED void **state)
{
    check((const struct example[]){{"hgetall k", KW_UNLIMITED},
                                   {"hget k f", 0},
                                   {"lrange k 0 9", 10},
                                   {"lrange k -10 -1", 10},
                                   {"lrange k -1000 9", 10},
                                   {"lrange k 5 2", 0},
                                   {"lrange k 0 -1", INT64_MAX},
                                   {"zrange k 0 5 byscore", KW_UNLIMITED},
                                   {"zrangebyscore k 0 5 withscores limit 3 7", 7},
                                   {"zrangebylex k - + limit 0 -1", KW_UNLIMITED},
                                   {"srandmember k -50", 50},
                                   {"xrevrange k + - count 3", 3},
                                   {"xread count 2 streams a b 0 0", 4},
                                   {"xread block 0 streams a $", 0},
                                   {"sort k get limit limit 0 4", 4},
                                   {"sort k store d", 0},
                                   {0}},
          kw_read_bound);
}

/* Applies calls to a key "k" of ten elements. Each line is followed by Redis's answers. */
static uint64_t forecast_of(enum kw_key_type type, const char *const *lines)
{
    struct kw_forecast forecast = {.type = type, .size.length = 10};
    for (; *lines; lines += 2) {
        KW_SCOPED_BUF(questions);
        const struct kw_call *call = call_of(lines[0]);
        struct kw_str answers = kw_str_of(lines[1]);
        assert_int_equal(kw_forecast_ask(type, KW_STR("k"), call, &questions), answers.len / 4);
        kw_forecast_apply(&forecast, KW_STR("k"), call, &answers);
        assert_int_equal(answers.len, 0);
    }
    uint64_t length = forecast.size.length;
    kw_forecast_free(&forecast);
    return length;
}

#define FORECAST(type, ...) forecast_of(KW_TYPE_##type, (const char *const[]){__VA_ARGS__, NULL})
#define NO ":0\r\n"
#define YES ":1\r\n"

static void forecasts_follow_a_transaction(KW_UNUSED void **state)
{
    assert_int_equal(FORECAST(HASH, "hset k a 1 b 2 b 3", (YES NO NO)), 11);
    assert_int_equal(FORECAST(HASH, "hdel k a z", (YES NO), "hset k a 1", YES), 10);
    assert_int_equal(FORECAST(SET, "del j k", "", "sadd k a b", (YES NO)), 2);
    assert_int_equal(FORECAST(SET, "smove k j a", YES, "smove j k b", NO), 10);
    assert_int_equal(FORECAST(ZSET, "zremrangebyscore k 0 5", ":4\r\n", "zadd k xx 1 a", ""), 6);
    assert_int_equal(FORECAST(LIST, "ltrim k 0 4", "", "lpop k 2", "", "rpush k a", ""), 4);
    assert_int_equal(FORECAST(LIST, "lmove k k left right", ""), 10);
    assert_int_equal(FORECAST(LIST, "rename k j", "", "lpushx k a", ""), 0);
    assert_int_equal(FORECAST(STREAM, "xadd k maxlen ~ 3 * f v", "", "xadd k * f v g w", ""), 4);
    assert_int_equal(FORECAST(STRING, "mset j 1 k abc", "", "append k de", ""), 5);
    assert_int_equal(FORECAST(STRING, "set k a nx", "", "setbit k 8 1", ""), 10);
}

int main(void)
{
    kw_hash_seed(KW_STR("test"));
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_what_is_stored_is_judged),
        cmocka_unit_test(a_header_is_enough),
        cmocka_unit_test(offsets_imply_sizes),
        cmocka_unit_test(reads_are_bounded_by_arguments),
        cmocka_unit_test(forecasts_follow_a_transaction),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

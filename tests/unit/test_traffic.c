#include "policy/rules/glob.h"
#include "policy/traffic/table.h"

#include <setjmp.h>
#include <stdlib.h>

#include <cmocka.h>

static int rising(const void *a, const void *b)
{
    return (*(const uint64_t *)a > *(const uint64_t *)b) -
           (*(const uint64_t *)a < *(const uint64_t *)b);
}

static void quantiles_are_at_most_an_eighth_too_high(KW_UNUSED void **state)
{
    unsigned short random[3] = {1};
    for (int round = 0; round < 200; round++) {
        struct kw_histogram halves[2] = {0};
        uint64_t values[256];
        for (size_t i = 0; i < KW_COUNT(values); i++) {
            values[i] = 1 + ((uint64_t)nrand48(random) >> nrand48(random) % 31);
            kw_histogram_add(&halves[i % 2], values[i], 3);
        }
        kw_histogram_merge(&halves[0], &halves[1]);
        qsort(values, KW_COUNT(values), sizeof *values, rising);
        for (size_t rank = 1; rank <= KW_COUNT(values); rank++)
            assert_in_range(kw_histogram_quantile(halves, (double)rank / 256), values[rank - 1],
                            values[rank - 1] + values[rank - 1] / 8);
    }
}

static void powers_of_two_are_exact_bounds(KW_UNUSED void **state)
{
    for (uint64_t bound = 1; bound < 1ULL << 32; bound *= 2) {
        struct kw_histogram histogram = {0};
        kw_histogram_add(&histogram, 0, 1);
        kw_histogram_add(&histogram, bound, 10);
        kw_histogram_add(&histogram, bound + 1, 100);
        kw_histogram_add(&histogram, UINT64_MAX, 1);
        assert_int_equal(kw_histogram_up_to(&histogram, bound), 11);
        assert_int_equal(kw_histogram_quantile(&histogram, 1), UINT64_MAX);
    }
}

/* Each ? of the form becomes a random word. */
static void count(struct kw_traffic *traffic, const char *form, unsigned times)
{
    static unsigned short random[3] = {2};
    static uint64_t now_ms;
    while (times--) {
        KW_SCOPED_BUF(key);
        for (const char *at = form; *at; at++)
            for (int i = 0; i < (*at == '?' ? 6 : 1); i++)
                kw_buf_printf(&key, "%c", *at == '?' ? 'g' + (int)(nrand48(random) % 20) : *at);
        kw_traffic_of_key(traffic, kw_buf_str(&key), now_ms++)->commands++;
        assert_true(HASH_COUNT(traffic->rows) <= KW_MOST_PATTERNS + 1);
    }
}

static uint64_t commands_of(const struct kw_traffic *traffic, const char *pattern)
{
    uint64_t commands = 0;
    for (const struct kw_traffic_row *row = traffic->rows; row; row = row->hh.next)
        if (!pattern || kw_str_equal(row->pattern, kw_str_of(pattern)))
            commands += row->figures.commands;
    return commands;
}

static void names_are_folded_and_other_patterns_stay(KW_UNUSED void **state)
{
    struct kw_traffic traffic = {0};
    count(&traffic, "order:17:lines", 3);
    count(&traffic, "user:?:cart", 20000);
    count(&traffic, "post:?:by:?", 20000);
    count(&traffic, "late:5", 1);
    kw_traffic_tidy(&traffic);
    assert_int_equal(commands_of(&traffic, "user:*:cart"), 20000);
    assert_int_equal(commands_of(&traffic, "post:*"), 20000);
    assert_int_equal(commands_of(&traffic, "order:*:lines"), 3);
    assert_int_equal(commands_of(&traffic, "late:*"), 1);
    kw_traffic_clear(&traffic);
}

static void keys_with_nothing_in_common_lose_no_count(KW_UNUSED void **state)
{
    struct kw_traffic traffic = {0};
    kw_traffic_of_key(&traffic, KW_STR("blob:1"), 0)->limits[KW_LIMIT_max_value].refused = 1;
    count(&traffic, "blob:2", 1);
    count(&traffic, "?", 20000);
    count(&traffic, "?:?", 20000);
    kw_traffic_tidy(&traffic);
    assert_int_equal(commands_of(&traffic, NULL), 40001);
    assert_int_equal(commands_of(&traffic, "blob:*"), 1);
    for (const struct kw_traffic_row *row = traffic.rows; row; row = row->hh.next)
        assert_true(!row->example.ptr || kw_glob_match(row->pattern, row->example));
    kw_traffic_clear(&traffic);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(quantiles_are_at_most_an_eighth_too_high),
        cmocka_unit_test(powers_of_two_are_exact_bounds),
        cmocka_unit_test(names_are_folded_and_other_patterns_stay),
        cmocka_unit_test(keys_with_nothing_in_common_lose_no_count),
    };
    kw_hash_seed(KW_STR("traffic"));
    return cmocka_run_group_tests(tests, NULL, NULL);
}

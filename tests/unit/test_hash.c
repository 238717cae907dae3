#include "policy/rules/key_id.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

enum {
    KEYS = 2000,
    SHARED_BITS = 0x7ff
};

static struct item {
    uint64_t key;
    UT_hash_handle hh;
} items[KEYS];

/* The steps that a lookup of every key takes. */
static uint64_t cost_of_lookups(void)
{
    struct item *table = NULL;
    for (struct item *item = items; item < items + KEYS; item++)
        HASH_ADD(hh, table, key, sizeof item->key, item);
    uint64_t steps = 0;
    for (const struct item *item = items; item < items + KEYS; item++)
        for (const UT_hash_handle *at = &item->hh; at; at = at->hh_prev)
            steps++;
    HASH_CLEAR(hh, table);
    return steps;
}

static void keys_that_collide_in_one_process_do_not_in_another(void **state KW_UNUSED)
{
    kw_hash_seed(KW_STR("known"));
    size_t found = 0;
    for (uint64_t key = 0; found < KEYS; key++)
        if (!(kw_key_id(0, (struct kw_str){(const char *)&key, sizeof key}) & SHARED_BITS))
            items[found++].key = key;
    assert_true(cost_of_lookups() > 100 * KEYS);
    kw_hash_seed(KW_STR("secret"));
    assert_true(cost_of_lookups() < 4 * KEYS);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(keys_that_collide_in_one_process_do_not_in_another),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

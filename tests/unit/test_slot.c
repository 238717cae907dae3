#include "protocol/slot.h"

#include <setjmp.h>

#include <cmocka.h>

static void slots_are_those_of_redis(KW_UNUSED void **state)
{
    assert_int_equal(kw_key_slot(KW_STR("123456789")), 0x31C3);
    assert_int_equal(kw_key_slot(KW_STR("foo")), 12182);
    assert_int_equal(kw_key_slot(KW_STR("")), 0);
    assert_int_equal(kw_key_slot(KW_STR("a}{foo}{b}")), 12182);
    assert_int_equal(kw_key_slot(KW_STR("a{{foo}}")), kw_key_slot(KW_STR("{foo")));
    assert_int_not_equal(kw_key_slot(KW_STR("{}{foo}")), 12182);
    assert_int_not_equal(kw_key_slot(KW_STR("{foo")), 12182);
}

static void a_name_is_pinned_to_any_slot(KW_UNUSED void **state)
{
    const char *names[] = {"", "plain", "open{", "open{tag", "}first{"};
    for (size_t i = 0; i < KW_COUNT(names); i++) {
        for (int slot = 0; slot < KW_SLOTS; slot++) {
            KW_SCOPED_BUF(name);
            kw_buf_add(&name, kw_str_of(names[i]));
            assert_true(kw_name_pin(&name, slot));
            kw_buf_add(&name, KW_STR(":{more}"));
            assert_int_equal(kw_key_slot(kw_buf_str(&name)), slot);
        }
    }
}

static void a_closed_tag_decides(KW_UNUSED void **state)
{
    KW_SCOPED_BUF(name);
    kw_buf_add(&name, KW_STR("{foo}"));
    assert_true(kw_name_pin(&name, 12182));
    assert_false(kw_name_pin(&name, 1));
    assert_int_equal(kw_buf_len(&name), 5);
    kw_buf_clear(&name);
    kw_buf_add(&name, KW_STR("a{}"));
    assert_false(kw_name_pin(&name, 0));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(slots_are_those_of_redis),
        cmocka_unit_test(a_name_is_pinned_to_any_slot),
        cmocka_unit_test(a_closed_tag_decides),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

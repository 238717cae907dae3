#include "protocol/reply.h"
#include "protocol/write.h"

#include <setjmp.h>
#include <stdlib.h>

#include <cmocka.h>

#define ASSERT_STR(actual, literal) assert_true(kw_str_equal(actual, KW_STR(literal)))

static const char *const replies[] = {
    "+OK\r\n",
    "-ERR no\r\n",
    ":-12\r\n",
    "$-1\r\n",
    "$0\r\n\r\n",
    "$12\r\n+OK\r\n$1\r\n*2\r\r\n",
    "*-1\r\n",
    "*0\r\n",
    "*3\r\n*2\r\n:1\r\n$-1\r\n*0\r\n$1\r\na\r\n",
    "_\r\n",
    ",1.5\r\n",
    "#t\r\n",
    "(12345678901234567890123\r\n",
    "!4\r\nOOPS\r\n",
    "=6\r\ntxt:hi\r\n",
    "%2\r\n+a\r\n~1\r\n:1\r\n+b\r\n%0\r\n",
    ">2\r\n$10\r\ninvalidate\r\n_\r\n",
    "|1\r\n+ttl\r\n:3\r\n*1\r\n|1\r\n+a\r\n+b\r\n:7\r\n",
};

static void every_kind_ends_where_it_should_when_cut_anywhere(KW_UNUSED void **state)
{
    for (size_t i = 0; i < KW_COUNT(replies); i++) {
        KW_SCOPED_BUF(wire);
        size_t len = strlen(replies[i]);
        kw_buf_printf(&wire, "%s+NEXT\r\n", replies[i]);
        for (size_t cut = 0; cut <= wire.tail; cut++) {
            struct kw_scanner scanner = {0};
            const char *at = wire.data, *end = wire.data + cut;
            while (kw_scan(&scanner, &at, end) == KW_SCAN_MORE)
                assert_true(end++ < wire.data + len);
            assert_ptr_equal(at, wire.data + len);
            assert_true(end >= at && !scanner.values && !scanner.bytes);
        }
    }
}

static void a_scan_stops_before_a_mark_when_cut_anywhere(KW_UNUSED void **state)
{
    static const struct {
        const char *before;
        uint64_t elements_after;
    } rows[] = {{"*3\r\n$3\r\n\377KW\r\n", 1},
                {"*3\r\n*2\r\n$4\r\n\377KWY\r\n", 2},
                {"*3\r\n*1\r\n*1\r\n:1\r\n*4\r\n*0\r\n", 1},
                {"*3\r\n*1\r\n:1\r\n:2\r\n", 0}};
    for (size_t i = 0; i < KW_COUNT(rows); i++) {
        KW_SCOPED_BUF(wire);
        kw_buf_printf(&wire, "%s$9\r\n" KW_STRING_MARK, rows[i].before);
        for (size_t cut = 0; cut <= wire.tail; cut++) {
            struct kw_scanner scanner = {0};
            const char *at = wire.data, *end = wire.data + cut;
            enum kw_scan_status status;
            while ((status = kw_scan_until(&scanner, &at, end, true)) == KW_SCAN_MORE)
                assert_true(end++ < wire.data + wire.tail);
            assert_int_equal(status, KW_SCAN_MARKED);
            assert_ptr_equal(at, wire.data + strlen(rows[i].before));
            assert_int_equal(kw_scanner_elements_after(scanner), rows[i].elements_after);
        }
    }
}

static void what_is_no_reply_is_bad(KW_UNUSED void **state)
{
    static const char *const bad[] = {"HTTP/1.1 400 Bad Request\r\n", "$x\r\n", "$-2\r\n",
                                      "*1\r\n?1\r\n", "*9223372036854775807\r\n"};
    for (size_t i = 0; i < KW_COUNT(bad); i++) {
        struct kw_scanner scanner = {0};
        const char *at = bad[i];
        assert_int_equal(kw_scan(&scanner, &at, at + strlen(at)), KW_SCAN_BAD);
    }
}

static void deep_nesting_takes_no_stack(KW_UNUSED void **state)
{
    KW_SCOPED_BUF(wire);
    for (int depth = 0; depth < 1000000; depth++)
        kw_write_array(&wire, 1);
    kw_write_int(&wire, 1);
    struct kw_str rest = kw_buf_str(&wire);
    assert_int_equal(kw_value_next(&rest).number, 1);
    assert_int_equal(rest.len, 0);
}

static void values_are_viewed_alike_in_both_protocols(KW_UNUSED void **state)
{
    for (int resp = 2; resp <= 3; resp++) {
        KW_SCOPED_BUF(out);
        kw_write_map(&out, resp, 3);
        kw_write_word(&out, "id");
        kw_write_int(&out, INT64_MIN);
        kw_write_word(&out, "none");
        kw_write_nil(&out, resp);
        kw_write_word(&out, "text");
        kw_write_text(&out, resp, KW_STR("a\r\nb"));
        struct kw_value map = kw_value_of(kw_buf_str(&out));
        assert_int_equal(map.number, 6);
        assert_true(kw_value_field(map, "id").number == INT64_MIN);
        assert_int_equal(kw_value_field(map, "none").type, '_');
        ASSERT_STR(kw_value_field(map, "text").text, "a\r\nb");
        assert_int_equal(kw_value_field(map, "absent").type, 0);
    }
    assert_int_equal(kw_value_of(KW_STR("|1\r\n+a\r\n+b\r\n:7\r\n")).number, 7);
    assert_int_equal(kw_value_of(KW_STR("$5\r\nab")).type, 0);
}

static void errors_stay_one_line_and_are_known_by_their_code(KW_UNUSED void **state)
{
    KW_SCOPED_BUF(out);
    kw_write_error(&out, "ASKED %s", "a\r\n+OK");
    ASSERT_STR(kw_buf_str(&out), "-ASKED a  +OK\r\n");
    assert_true(kw_reply_has_code(kw_buf_str(&out), "ASKED"));
    assert_false(kw_reply_has_code(kw_buf_str(&out), "ASK"));
}

static void integers_are_read_as_redis_reads_them(KW_UNUSED void **state)
{
    static const char *const bad[] = {"", "-", "-0", "00", "+1", " 1", "1 ", "9223372036854775808"};
    int64_t value;
    for (size_t i = 0; i < KW_COUNT(bad); i++)
        assert_false(kw_str_to_int(kw_str_of(bad[i]), &value));
    assert_true(kw_str_to_int(KW_STR("9223372036854775807"), &value) && value == INT64_MAX);
    assert_true(kw_str_to_int(KW_STR("0"), &value) && value == 0);
}

static void a_buffer_used_as_a_queue_stays_small_and_in_order(KW_UNUSED void **state)
{
    KW_SCOPED_BUF(queue);
    for (uint32_t next = 0, expected = 0; next < 100000; next++) {
        kw_buf_add(&queue, (struct kw_str){(const char *)&next, sizeof next});
        if (next >= 100) {
            assert_memory_equal(kw_buf_str(&queue).ptr, &expected, sizeof expected);
            kw_buf_take(&queue, sizeof expected);
            expected++;
        }
    }
    assert_true(queue.capacity <= 2048);
}

static void a_buffer_that_failed_takes_nothing_more(KW_UNUSED void **state)
{
    KW_SCOPED_BUF(out);
    kw_buf_add(&out, KW_STR("a"));
    assert_null(kw_buf_reserve(&out, SIZE_MAX / 2));
    kw_buf_add(&out, KW_STR("b"));
    ASSERT_STR(kw_buf_str(&out), "a");
    assert_true(kw_str_equal(kw_written(&out), KW_REPLY_NO_MEMORY));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_kind_ends_where_it_should_when_cut_anywhere),
        cmocka_unit_test(a_scan_stops_before_a_mark_when_cut_anywhere),
        cmocka_unit_test(what_is_no_reply_is_bad),
        cmocka_unit_test(deep_nesting_takes_no_stack),
        cmocka_unit_test(values_are_viewed_alike_in_both_protocols),
        cmocka_unit_test(errors_stay_one_line_and_are_known_by_their_code),
        cmocka_unit_test(integers_are_read_as_redis_reads_them),
        cmocka_unit_test(a_buffer_used_as_a_queue_stays_small_and_in_order),
        cmocka_unit_test(a_buffer_that_failed_takes_nothing_more),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

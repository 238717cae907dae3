#include "protocol/frame.h"
#include "protocol/write.h"

#include <setjmp.h>
#include <stdlib.h>

#include <cmocka.h>

/* Feeds `wire` in pieces of `step` bytes after a first of `cut`, each time from a fresh allocation
 * of the exact size, and writes down what comes out. */
static void transcribe(struct kw_str wire, size_t cut, size_t step, bool guest, struct kw_buf *out)
{
    struct kw_arguments arguments = {0};
    struct kw_framer framer = {0};
    enum kw_frame_status status = KW_FRAME_MORE;
    for (size_t taken = 0, arrived = cut; status != KW_FRAME_ERROR;) {
        size_t len = arrived - taken;
        char *copy = memcpy(malloc(KW_MAX(len, 1U)), wire.ptr + taken, len);
        struct kw_frame frame;
        status = kw_frame_next(&framer, &arguments, (struct kw_str){copy, len}, guest, &frame);
        if (status == KW_FRAME_CALL) {
            KW_SCOPED_BUF(again);
            kw_write_command(&again, frame.call.argv, frame.call.argc);
            assert_true(kw_str_equal(kw_buf_str(&again), frame.call.raw));
            for (uint32_t i = 0; i < frame.call.argc; i++) {
                kw_buf_add_escaped(out, frame.call.argv[i]);
                kw_buf_add(out, i + 1 < frame.call.argc ? KW_STR(" ") : KW_STR(";"));
            }
        }
        free(copy);
        if (status == KW_FRAME_CALL || status == KW_FRAME_EMPTY)
            taken += frame.size;
        else if (status == KW_FRAME_ERROR)
            kw_buf_printf(out, "!%s", arguments.error);
        else if (arrived == wire.len)
            break;
        else
            arrived = KW_MIN(arrived + step, wire.len);
    }
    kw_buf_add(out, (struct kw_str){"", 1});
    kw_arguments_free(&arguments);
}

static void expect_as(bool guest, struct kw_str wire, const char *expected)
{
    for (size_t cut = 0; cut <= wire.len; cut++) {
        KW_SCOPED_BUF(in_two);
        KW_SCOPED_BUF(bytewise);
        transcribe(wire, cut, wire.len, guest, &in_two);
        transcribe(wire, cut, 1, guest, &bytewise);
        assert_string_equal(in_two.data, expected);
        assert_string_equal(bytewise.data, expected);
    }
}

#define EXPECT(wire, expected) expect_as(false, KW_STR(wire), expected)

static void arrays_cut_anywhere(KW_UNUSED void **state)
{
    EXPECT("*1\r\n$4\r\nPING\r\n*3\r\n$3\r\nSET\r\n$0\r\n\r\n$12\r\n*1\r\n$1\r\n\0\r\nx\r\n",
           "PING;SET  *1\\x0d\\x0a$1\\x0d\\x0a\\x00\\x0d\\x0ax;");
    EXPECT("*0\r\n*-1\r\n\r\n\n*1\r\n$1\r\na\r\n", "a;");
    EXPECT("*2\r\n$1\r\na\r\n$100\r\nunfinished", "");
}

static void inline_commands_cut_anywhere(KW_UNUSED void **state)
{
    EXPECT("PING\r\n  SET k \"a b\"\nGET 'k\\'' \"\\x41\\n\"\r\n",
           "PING;SET k a\\x20b;GET k\\x27 A\\x0a;");
    EXPECT("a\r\nSET \"k\r\n", "a;!unbalanced quotes in request");
}

static void what_redis_refuses_is_refused(KW_UNUSED void **state)
{
    EXPECT("*x\r\n", "!invalid multibulk length");
    EXPECT("*01\r\n", "!invalid multibulk length");
    EXPECT("*+1\r\n", "!invalid multibulk length");
    EXPECT("*2147483648\r\n", "!invalid multibulk length");
    EXPECT("*1111111111111111111111111", "!invalid multibulk length");
    EXPECT("*1\r\n:1\r\n", "!expected '$', got ':'");
    EXPECT("*1\r\n\r\n", "!expected '$', got ' '");
    EXPECT("*1\r\n$-1\r\n", "!invalid bulk length");
    EXPECT("*1\r\n$04\r\nPING\r\n", "!invalid bulk length");
    EXPECT("*1\r\n$9223372036854775807\r\n", "!invalid bulk length");
    EXPECT("*1\r\n$4\rxPING\r\n", "!invalid bulk length");
    EXPECT("*1\r\n$4\r\nPINGxx", "!invalid CRLF in request");
}

static void guests_have_tighter_limits(KW_UNUSED void **state)
{
    expect_as(true, KW_STR("*11\r\n"), "!unauthenticated multibulk length");
    expect_as(true, KW_STR("*2\r\n$1\r\na\r\n$16385\r\n"), "!unauthenticated bulk length");
    expect_as(true, KW_STR("*10\r\n$16384\r\n"), "");
}

static void an_endless_line_is_refused(KW_UNUSED void **state)
{
    static char line[KW_LONGEST_INLINE + 1];
    KW_SCOPED_BUF(out);
    memset(line, 'a', sizeof line);
    transcribe((struct kw_str){line, sizeof line}, 0, 4096, false, &out);
    assert_string_equal(out.data, "!too big inline request");
}

static void a_command_is_judged_and_discarded_from_any_point(KW_UNUSED void **state)
{
    const struct kw_str wire =
        KW_STR("*4\r\n$3\r\nSET\r\n$1\r\nk\r\n$10\r\n0123456789\r\n$2\r\nNX\r\nNEXT");
    const size_t value_at = 25, end = wire.len - 4;
    for (size_t cut = 4; cut < end; cut++) {
        struct kw_arguments arguments = {0};
        struct kw_framer framer = {0};
        struct kw_frame frame;
        struct kw_str input = {wire.ptr, cut};
        assert_int_equal(kw_frame_next(&framer, &arguments, input, false, &frame), KW_FRAME_MORE);
        kw_frame_peek(&arguments, input, &frame);
        assert_int_equal(frame.call.argc, 4);
        if (cut >= value_at && cut < value_at + 12) {
            assert_int_equal(frame.known, 3);
            assert_null(frame.call.argv[2].ptr);
            assert_int_equal(frame.call.argv[2].len, 10);
        }
        while (kw_frame_discard(&framer, &arguments, &input) == KW_FRAME_MORE) {
            assert_true(input.len < 5); /* at most an unfinished header is kept */
            input.len++;
        }
        assert_ptr_equal(input.ptr, wire.ptr + end);
        assert_int_equal(framer.next, 0);
        kw_arguments_free(&arguments);
    }
}

static void a_made_call_owns_its_bytes(KW_UNUSED void **state)
{
    char key[] = "key";
    struct kw_call *call = KW_CALL_NEW(KW_STR("get"), kw_str_of(key));
    key[0] = 'x';
    assert_true(kw_str_equal(call->raw, KW_STR("*2\r\n$3\r\nget\r\n$3\r\nkey\r\n")));
    assert_true(kw_str_equal(call->argv[1], KW_STR("key")));
    free(call);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(arrays_cut_anywhere),
        cmocka_unit_test(inline_commands_cut_anywhere),
        cmocka_unit_test(what_redis_refuses_is_refused),
        cmocka_unit_test(guests_have_tighter_limits),
        cmocka_unit_test(an_endless_line_is_refused),
        cmocka_unit_test(a_command_is_judged_and_discarded_from_any_point),
        cmocka_unit_test(a_made_call_owns_its_bytes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

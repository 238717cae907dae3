#include "policy/bigkeys/archive.h"
#include "policy/bigkeys/size_history.h"
#include "policy/compress/envelope.h"

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

#define KEY KW_STR("page:1")
#define SCOPED_CODEC(name) __attribute__((cleanup(kw_codec_free))) struct kw_codec name = {0}

static void assert_holds(const struct kw_buf *buf, struct kw_str bytes)
{
    assert_int_equal(kw_buf_len(buf), bytes.len);
    assert_memory_equal(kw_buf_str(buf).ptr, bytes.ptr, bytes.len);
}

static void add_random(struct kw_buf *out, size_t len, int alphabet, unsigned seed)
{
    while (len--)
        kw_buf_add(out, (struct kw_str){&(char){(char)('a' + rand_r(&seed) % alphabet)}, 1});
}

static void values_come_back(void **state KW_UNUSED)
{
    SCOPED_CODEC(codec);
    for (size_t len = 200; len < 3000000; len = len * 5 + 1) {
        KW_SCOPED_BUF(value);
        KW_SCOPED_BUF(stored);
        KW_SCOPED_BUF(opened);
        add_random(&value, len, 4, 1);
        assert_true(kw_envelope_deflate(&codec, &stored, KEY, kw_buf_str(&value), UINT64_MAX));
        assert_true(kw_envelope_is_for(KEY, kw_buf_str(&stored)));
        assert_false(kw_envelope_is_for(KW_STR("page:2"), kw_buf_str(&stored)));
        assert_int_equal(kw_envelope_length(kw_buf_str(&stored), kw_buf_len(&stored)), len);
        assert_true(kw_envelope_open(&codec, &opened, kw_buf_str(&stored)));
        assert_holds(&opened, kw_buf_str(&value));
    }
}

static void version_1_envelopes_open(void **state KW_UNUSED)
{
    struct kw_str stored = KW_STR("\377KWZ13fbd79c3d391z\0\0\0\3x\234KLJ\6\0\2M\1'");
    SCOPED_CODEC(codec);
    KW_SCOPED_BUF(opened);
    assert_true(kw_envelope_is_for(KW_STR("k"), stored));
    assert_true(kw_envelope_open(&codec, &opened, stored));
    assert_true(kw_envelope_open(&codec, &opened, KW_STR("\377KWZ13fbd79c3d391sdef")));
    assert_holds(&opened, KW_STR("abcdef"));
    assert_false(kw_envelope_open(&codec, &opened, KW_STR("\377KWZ13fbd79c3d392sdef")));
}

static void some_values_stay_as_they_are(void **state KW_UNUSED)
{
    SCOPED_CODEC(codec);
    KW_SCOPED_BUF(out);
    KW_SCOPED_BUF(noise);
    KW_SCOPED_BUF(number);
    KW_SCOPED_BUF(sketch);
    add_random(&noise, 2000000, 256, 2);
    kw_buf_printf(&number, "%.900f", 1.5);
    kw_buf_printf(&sketch, "HYLL%900s", "");
    const struct kw_buf *values[] = {&noise, &number, &sketch};
    for (size_t i = 0; i < KW_COUNT(values); i++)
        assert_false(kw_envelope_deflate(&codec, &out, KEY, kw_buf_str(values[i]), UINT64_MAX));
    assert_int_equal(kw_buf_len(&out), 0);
}

static void damaged_envelopes_never_give_other_bytes(void **state KW_UNUSED)
{
    SCOPED_CODEC(codec);
    KW_SCOPED_BUF(value);
    KW_SCOPED_BUF(stored);
    add_random(&value, 600, 3, 3);
    assert_true(kw_envelope_deflate(&codec, &stored, KEY, kw_buf_str(&value), UINT64_MAX));
    for (size_t at = KW_SEAL_LEN; at < stored.tail; at++) {
        KW_SCOPED_BUF(opened);
        assert_false(kw_envelope_open(&codec, &opened, (struct kw_str){stored.data, at}));
        stored.data[at] ^= 0x11;
        if (kw_envelope_open(&codec, &opened, kw_buf_str(&stored)))
            assert_holds(&opened, kw_buf_str(&value));
        assert_true(opened.capacity < 1000000);
        stored.data[at] ^= 0x11;
    }
}

static const char *read_all(struct kw_archive *archive, struct kw_str file)
{
    const char *problem = NULL;
    bool content;
    for (struct kw_value record; !problem && (record = kw_value_next(&file)).type;)
        problem = kw_archive_read(archive, record.raw, &content);
    return problem || (archive->ended && !file.len) ? problem : "cut short";
}

static void any_changed_byte_of_an_archive_is_noticed(void **state KW_UNUSED)
{
    struct kw_archive written = {.type = KW_TYPE_HASH, .ttl_ms = 90, .change = KW_CHANGED};
    struct kw_str content = KW_STR("*3\r\n$3\r\nadd\r\n$1\r\nf\r\n$1\r\nv\r\n");
    KW_SCOPED_BUF(file);
    kw_archive_write_head(&written, &file, KEY);
    kw_buf_add(&file, content);
    kw_archive_count(&written, content);
    kw_archive_write_end(&written, &file);

    struct kw_archive read = {0};
    assert_null(read_all(&read, kw_buf_str(&file)));
    assert_true(read.type == KW_TYPE_HASH && read.ttl_ms == 90 && read.change == KW_CHANGED);
    for (size_t at = 0; at < file.tail - 2; at++) {
        assert_non_null(read_all(&(struct kw_archive){0}, (struct kw_str){file.data, at}));
        file.data[at] ^= 1;
        assert_non_null(read_all(&(struct kw_archive){0}, kw_buf_str(&file)));
        file.data[at] ^= 1;
    }
}

static void records_become_commands_on_one_key(void **state KW_UNUSED)
{
    KW_SCOPED_BUF(record);
    KW_SCOPED_BUF(command);
    KW_SCOPED_BUF(expected);
    KW_WRITE_COMMAND(&record, KW_STR("add"), KW_STR("1-1"), KW_STR("f"), KW_STR("v"));
    KW_WRITE_COMMAND(&expected, KW_STR("XADD"), KEY, KW_STR("1-1"), KW_STR("f"), KW_STR("v"));
    struct kw_value value = kw_value_of(kw_buf_str(&record));
    assert_int_equal(kw_record_apply(&command, value, KW_TYPE_STREAM, KEY), 1);
    assert_holds(&command, kw_buf_str(&expected));
    assert_int_equal(kw_record_apply(&command, value, KW_TYPE_LIST, KEY), 3);
    assert_int_equal(kw_record_apply(&command, value, KW_TYPE_HASH, KEY), -1);
    value = kw_value_of(KW_STR("*2\r\n$3\r\nadd\r\n*1\r\n$8\r\nFLUSHALL\r\n"));
    assert_int_equal(kw_record_apply(&command, value, KW_TYPE_LIST, KEY), -1);
}

static struct kw_trend scan(struct kw_buf *stored, int64_t day, int64_t elements)
{
    struct kw_size_history sizes;
    assert_true(kw_size_history_open(&sizes, kw_buf_str(stored)));
    struct kw_reading reading = {day * KW_DAY_MS, elements, elements * 10};
    struct kw_trend trend = kw_size_history_note(&sizes, 0, KEY, reading, elements > 5000);
    kw_buf_clear(stored);
    kw_size_history_write(&sizes, stored);
    kw_size_history_close(&sizes);
    return trend;
}

static void history_follows_the_last_month(void **state KW_UNUSED)
{
    KW_SCOPED_BUF(stored);
    struct kw_trend trend = scan(&stored, 1, 4100);
    assert_false(trend.known);
    for (int day = 2; day <= 100; day++)
        trend = scan(&stored, day, 4000 + 100 * day + (day > 50 ? 200 * (day - 50) : 0));
    assert_int_equal(trend.first_seen, (int64_t)11 * KW_DAY_MS);
    assert_int_equal(llround(trend.elements_a_day), 300);
    assert_int_equal(llround(trend.bytes_a_day), 3000);
    assert_true(kw_buf_len(&stored) < 300);
    assert_false(scan(&stored, 101, 6000).known);
}

static void forecasts(void **state KW_UNUSED)
{
    assert_int_equal(kw_size_after(1000, 10, 30), 1300);
    assert_int_equal(kw_size_after(1000, -100, 30), 0);
    assert_int_equal(kw_time_of_passing(7, 4000, 500, 5000), 7 + 2 * KW_DAY_MS);
    assert_int_equal(kw_time_of_passing(7, 4000, 0, 5000), 0);
    assert_int_equal(kw_time_of_passing(7, 6000, 500, 5000), 0);
    assert_int_equal(kw_time_of_passing(7, 4000, 500, UINT64_MAX), 0);
}

static void a_later_history_is_left_alone(void **state KW_UNUSED)
{
    struct kw_size_history sizes;
    assert_false(kw_size_history_open(&sizes, KW_STR("{\"version\":2}")));
    kw_size_history_close(&sizes);
    assert_true(kw_size_history_open(&sizes, KW_STR("{\"vers")));
    kw_size_history_close(&sizes);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(values_come_back),
        cmocka_unit_test(version_1_envelopes_open),
        cmocka_unit_test(some_values_stay_as_they_are),
        cmocka_unit_test(damaged_envelopes_never_give_other_bytes),
        cmocka_unit_test(any_changed_byte_of_an_archive_is_noticed),
        cmocka_unit_test(records_become_commands_on_one_key),
        cmocka_unit_test(history_follows_the_last_month),
        cmocka_unit_test(forecasts),
        cmocka_unit_test(a_later_history_is_left_alone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* What the cures read: the records of a snapshot, once gzip has unpacked them; the envelope of a
 * compressed value; the scan history; an escaped key. */
#include "conf/text.h"
#include "policy/bigkeys/archive.h"
#include "policy/bigkeys/size_history.h"
#include "policy/compress/envelope.h"
#include "tests/fuzz/fuzz.h"

static void write_ahead(struct kw_value record)
{
    KW_SCOPED_BUF(commands);
    enum kw_record_kind kind;
    if (!kw_record_goes_ahead(record, &kind))
        return;
    uint32_t count = kw_record_apply_ahead(&commands, record, KW_STR("key"));
    count += kw_record_apply_again(&commands, record, KW_STR("key"));
    struct kw_str rest = kw_buf_str(&commands);
    for (; count; count--)
        assert(is_one_reply(kw_value_next(&rest).raw));
    assert(!rest.len);
}

static void read_records(struct kw_str rest)
{
    struct kw_archive archive = {0};
    for (struct kw_value record; (record = kw_value_next(&rest)).type;) {
        KW_SCOPED_BUF(command);
        bool content = false;
        if (kw_archive_read(&archive, record.raw, &content))
            return;
        if (content && kw_record_apply(&command, record, archive.type, KW_STR("key")) >= 0)
            assert(is_one_reply(kw_buf_str(&command)));
        write_ahead(record);
    }
}

static void open_envelope(struct kw_str stored)
{
    KW_SCOPED_BUF(value);
    struct kw_codec codec = {0};
    if (kw_envelope_is_for(KW_STR("packed"), stored) && kw_envelope_open(&codec, &value, stored))
        assert((int64_t)kw_buf_len(&value) == kw_envelope_length(stored, stored.len));
    struct kw_str stray = kw_envelope_find(stored);
    assert_within(stray, stored);
    if (stray.len && kw_envelope_open(&codec, &value, stray))
        assert(kw_envelope_length(stray, stray.len) >= 0);
    kw_codec_free(&codec);
}

static void read_history(struct kw_str stored)
{
    struct kw_size_history sizes;
    struct kw_reading now = {1800000000000, 6000, 100000};
    if (kw_size_history_open(&sizes, stored)) {
        struct kw_trend trend = kw_size_history_note(&sizes, 0, KW_STR("list"), now, true);
        assert(kw_size_after(now.bytes, trend.bytes_a_day, 30) >= 0);
    }
    kw_size_history_close(&sizes);
}

static void escape_and_back(struct kw_str key)
{
    KW_SCOPED_BUF(shown);
    KW_SCOPED_BUF(back);
    kw_text_escape(&shown, key);
    kw_text_unescape(&back, kw_buf_str(&shown));
    assert(kw_str_equal(kw_buf_str(&back), key));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    read_records(fuzz_input(data, size));
    open_envelope(fuzz_input(data, size));
    read_history(fuzz_input(data, size));
    escape_and_back(fuzz_input(data, size));
    return 0;
}

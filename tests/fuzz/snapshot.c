/* The records of a snapshot, once gzip has unpacked them, and the envelope of a compressed value.
 */
#include "policy/cure/archive.h"
#include "policy/cure/envelope.h"
#include "tests/fuzz/fuzz.h"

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
    }
}

static void open_envelope(struct kw_str stored)
{
    KW_SCOPED_BUF(value);
    struct kw_codec codec = {0};
    if (kw_envelope_is_for(KW_STR("packed"), stored) && kw_envelope_open(&codec, &value, stored))
        assert((int64_t)kw_buf_len(&value) == kw_envelope_length(stored, stored.len));
    kw_codec_free(&codec);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    read_records(fuzz_input(data, size));
    open_envelope(fuzz_input(data, size));
    return 0;
}

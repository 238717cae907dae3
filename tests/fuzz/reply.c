/* Redis's bytes: the scanner ends a reply at the same place however it is cut, and views of the
 * reply stay inside it. */
#include "policy/limits/reads.h"
#include "tests/fuzz/fuzz.h"

enum {
    DEEPEST_WALK = 8
};

static enum kw_scan_status scan(struct kw_str input, size_t step, size_t *taken)
{
    struct kw_scanner scanner = {0};
    enum kw_scan_status status = KW_SCAN_MORE;
    *taken = 0;
    for (size_t len = 0; status == KW_SCAN_MORE && len < input.len;) {
        len = KW_MIN(len + step, input.len);
        char *copy = exact_copy((struct kw_str){input.ptr + *taken, len - *taken});
        const char *at = copy;
        status = kw_scan(&scanner, &at, copy + (len - *taken));
        *taken += (size_t)(at - copy);
        free(copy);
    }
    return status;
}

static void walk(struct kw_str values, int depth)
{
    struct kw_str rest = values;
    for (struct kw_value value; (value = kw_value_next(&rest)).type;) {
        assert_within(value.raw, values);
        assert_within(value.text, value.raw);
        assert_within(value.items, value.raw);
        assert_within(kw_value_field(value, "id").raw, value.raw);
        if (depth < DEEPEST_WALK)
            walk(value.items, depth + 1);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct kw_str input = fuzz_input(data, size);
    size_t whole, pieces;
    enum kw_scan_status status = scan(input, size, &whole);
    assert(scan(input, 1 + size % 7, &pieces) == status);
    if (status != KW_SCAN_DONE)
        return 0;
    assert(whole == pieces);

    struct kw_str reply = {input.ptr, whole}, rest = input;
    assert(!kw_value_next(&rest).type || rest.len == size - whole);
    walk(reply, 0);
    assert_within(kw_value_of(reply).text, reply);
    kw_reply_has_code(reply, "MOVED");
    kw_read_count_in_reply(KW_SHAPE_STREAMS, reply);
    return 0;
}

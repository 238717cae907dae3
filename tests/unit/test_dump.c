/* Payloads of current servers are tested against the servers themselves. */
#include "policy/limits/dump.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

#define TRAILER "\x09\x00--sum---"

static const struct {
    struct kw_str payload;
    struct kw_dump dump;
} examples[] = {
#define BYTES(text) \
    { \
        text TRAILER, sizeof(text TRAILER) - 1 \
    }
    /* A compressed string of 100 bytes. */
    {BYTES("\x00\xc3\x09\x40\x64\x01xx\xe0\x57\x00\x01xx"), {KW_TYPE_STRING, 0, 100, 0}},
    /* A hash in a ziplist, as Redis 6 has it: xyz is 7, and q is 300. */
    {BYTES("\x0d\x19\x19\0\0\0\x14\0\0\0\x04\0\0\x03xyz\x05\xf8\x02\x01q\x03\xc0\x2c\x01\xff"),
     {KW_TYPE_HASH, 2, 25, 3}},
    /* A list node whose listpack is compressed: four times "xx". */
    {BYTES("\x12\x01\x02\xc3\x10\x17\x09\x17\0\0\0\x04\0\x82xx\x03\xe0\x03\x03\x00\xff"),
     {KW_TYPE_LIST, 4, 23, 2}},
    /* The same with a copy from before the start, and with no compressed bytes at all. */
    {BYTES("\x12\x01\x02\xc3\x10\x17\x09\x17\0\0\0\x04\0\x82xx\x03\xe0\x03\x70\x00\xff"),
     {KW_TYPE_LIST, 1, 23, 2}},
    {BYTES("\x12\x01\x02\xc3\x00\x17"), {KW_TYPE_LIST, 0, 0, 0}},
    {BYTES("\x02\x02\x01x\xc1\x00\x01"), {KW_TYPE_SET, 2, 3, 2}},
    {BYTES("\x07module"), {KW_TYPE_ANY, 0, 17, 0}},
};

static void payloads_are_sized(KW_UNUSED void **state)
{
    for (size_t i = 0; i < KW_COUNT(examples); i++) {
        struct kw_dump dump = kw_dump_read(examples[i].payload);
        assert_int_equal(dump.type, examples[i].dump.type);
        assert_int_equal(dump.elements, examples[i].dump.elements);
        assert_int_equal(dump.bytes, examples[i].dump.bytes);
        assert_int_equal(dump.largest_item, examples[i].dump.largest_item);
    }
}

static void damage_never_claims_more_than_the_payload_could_hold(KW_UNUSED void **state)
{
    for (size_t i = 0; i < KW_COUNT(examples); i++) {
        size_t len = examples[i].payload.len;
        char *copy = malloc(len);
        for (size_t change = 0; change < len * 256; change++) {
            memcpy(copy, examples[i].payload.ptr, len);
            copy[change / 256] = (char)change;
            struct kw_dump dump = kw_dump_read((struct kw_str){copy, len - change % 3});
            assert_true(dump.bytes <= 88 * len && dump.largest_item <= dump.bytes);
        }
        free(copy);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(payloads_are_sized),
        cmocka_unit_test(damage_never_claims_more_than_the_payload_could_hold),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

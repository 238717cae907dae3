#include "policy/layout/names.h"

#include <zlib.h>

bool kw_key_can_split(struct kw_str key, bool clustered)
{
    struct kw_str after_brace = key;
    if (clustered && kw_str_cut(&after_brace, '{').len < key.len &&
        kw_str_starts(after_brace, KW_STR("}")))
        return false;
    return !kw_name_is_hidden(key);
}

void kw_stem_of(struct kw_buf *name, struct kw_str key)
{
    kw_buf_add(name, key);
    kw_buf_add(name, KW_STR(KW_HIDDEN_MARK));
    KW_UNUSED bool needed_only_on_a_cluster = kw_name_pin(name, kw_key_slot(key));
}

static uint32_t crc_continue(uint32_t crc, struct kw_str bytes)
{
    return bytes.len ? (uint32_t)crc32_z(crc, (const Bytef *)bytes.ptr, bytes.len) : crc;
}

uint32_t kw_element_crc(struct kw_str element)
{
    return crc_continue(0, element);
}

struct kw_str kw_hidden_owner(struct kw_str name)
{
    for (size_t len = name.len; len--;)
        if (kw_str_starts(kw_str_skip(name, len), KW_STR(KW_HIDDEN_MARK)))
            return (struct kw_str){name.ptr, len};
    return (struct kw_str){name.ptr, 0};
}

static bool is_generation(const char *text)
{
    for (int at = 0; at < KW_GENERATION_LEN; at++)
        if (!text[at] || !strchr("0123456789abcdef", text[at]))
            return false;
    return true;
}

bool kw_bucket_parse(struct kw_str name, struct kw_str *prefix, uint32_t *index)
{
    struct kw_str tail = kw_str_skip(name, kw_hidden_owner(name).len);
    if (!kw_str_starts(tail, KW_STR(KW_HIDDEN_MARK)))
        return false;
    tail = kw_str_skip(tail, strlen(KW_HIDDEN_MARK));
    struct kw_str generation = kw_str_cut(&tail, ':');
    int64_t number;
    if (generation.len < KW_GENERATION_LEN || generation.len > KW_GENERATION_LEN + 6 ||
        !is_generation(generation.ptr + generation.len - KW_GENERATION_LEN) ||
        !kw_str_to_int(tail, &number) || number < 0 || number > INT32_MAX)
        return false;
    *prefix = (struct kw_str){name.ptr, name.len - tail.len};
    *index = (uint32_t)number;
    return true;
}

bool kw_cursor_is_tagged(struct kw_str cursor)
{
    int64_t number;
    return kw_str_to_int(cursor, &number) && number >= INT64_C(1) << 40 &&
           number < INT64_C(1) << 53;
}

uint32_t kw_digest_add(uint32_t digest, struct kw_str element, struct kw_str value)
{
    char length[4];
    for (int at = 0; at < 4; at++)
        length[at] = (char)(element.len >> (24 - 8 * at));
    uint32_t crc = crc_continue(0, (struct kw_str){length, sizeof length});
    return digest + crc_continue(crc_continue(crc, element), value);
}

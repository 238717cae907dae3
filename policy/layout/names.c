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

/* Takes up to `most` bytes of these kinds off the end, and returns how many. */
static size_t take_last(struct kw_str *text, const char *kinds, size_t most)
{
    size_t taken = 0;
    for (; taken < most && text->len && text->ptr[text->len - 1] &&
           strchr(kinds, text->ptr[text->len - 1]);
         text->len--)
        taken++;
    return taken;
}

bool kw_prefix_is_sound(struct kw_str prefix)
{
    struct kw_str tail = kw_str_skip(prefix, kw_hidden_owner(prefix).len);
    if (!take_last(&tail, ":", 1) ||
        take_last(&tail, "0123456789abcdef", KW_GENERATION_LEN) < KW_GENERATION_LEN)
        return false;
    take_last(&tail, "{@ABCDEFGHIJKLMNO}", SIZE_MAX);
    return kw_str_equal(tail, KW_STR(KW_HIDDEN_MARK));
}

bool kw_piece_parse(struct kw_str name, struct kw_str *prefix, int64_t *index)
{
    const char *colon = memrchr(name.ptr, ':', name.len);
    *prefix = (struct kw_str){name.ptr, colon ? (size_t)(colon + 1 - name.ptr) : 0};
    struct kw_str rest = kw_str_skip(name, prefix->len);
    *index = KW_OWNER_RECORD;
    return kw_prefix_is_sound(*prefix) &&
           (kw_str_equal(rest, KW_STR("owner")) ||
            (kw_str_to_int(rest, index) && *index >= 0 && *index < INT32_MAX));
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

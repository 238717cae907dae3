#include "protocol/slot.h"

enum {
    PIN_LEN = 4
};

static uint16_t crc_of_byte[256];

/* For each slot, the lowest number whose pin hashes to it. Names made from these are stored in
 * Redis, so neither this choice nor the spelling may ever change. */
static uint16_t pin_of_slot[KW_SLOTS];

/* CRC-16/XMODEM, continued from `crc`. */
static uint16_t crc16(uint16_t crc, struct kw_str bytes)
{
    for (size_t at = 0; at < bytes.len; at++)
        crc = crc << 8 ^ crc_of_byte[crc >> 8 ^ (unsigned char)bytes.ptr[at]];
    return crc;
}

/* Four characters from @ to O, which between them reach every slot. */
static struct kw_str spell_pin(unsigned number, char letters[PIN_LEN])
{
    for (int at = 0; at < PIN_LEN; at++)
        letters[at] = (char)('@' + (number >> 4 * at & 15));
    return (struct kw_str){letters, PIN_LEN};
}

__attribute__((constructor)) static void build_tables(void)
{
    for (unsigned byte = 0; byte < 256; byte++) {
        uint16_t crc = byte << 8;
        for (int bit = 0; bit < 8; bit++)
            crc = crc << 1 ^ (crc & 0x8000 ? 0x1021 : 0);
        crc_of_byte[byte] = crc;
    }
    char letters[PIN_LEN];
    for (unsigned number = UINT16_MAX + 1; number--;)
        pin_of_slot[crc16(0, spell_pin(number, letters)) % KW_SLOTS] = number;
}

enum tag_state {
    TAG_NONE,
    TAG_OPEN,
    TAG_CLOSED
};

/* *tag is what follows the first opening brace, up to the closing one if there is one. */
static enum tag_state find_tag(struct kw_str name, struct kw_str *tag)
{
    struct kw_str rest = name;
    bool opened = kw_str_cut(&rest, '{').len < name.len;
    size_t after_brace = rest.len;
    *tag = opened ? kw_str_cut(&rest, '}') : rest;
    if (!opened)
        return TAG_NONE;
    return tag->len < after_brace ? TAG_CLOSED : TAG_OPEN;
}

uint16_t kw_key_slot(struct kw_str key)
{
    struct kw_str tag;
    return crc16(0, find_tag(key, &tag) == TAG_CLOSED && tag.len ? tag : key) % KW_SLOTS;
}

bool kw_name_pin(struct kw_buf *name, uint16_t slot)
{
    struct kw_str tag;
    enum tag_state state = find_tag(kw_buf_str(name), &tag);
    if (state == TAG_CLOSED)
        return tag.len && crc16(0, tag) % KW_SLOTS == slot;
    /* A CRC is linear: the pin supplies the difference from what zeros in its place would give. */
    char letters[PIN_LEN] = {0};
    uint16_t with_zeros = crc16(crc16(0, tag), (struct kw_str){letters, PIN_LEN});
    if (state == TAG_NONE)
        kw_buf_add(name, KW_STR("{"));
    kw_buf_add(name, spell_pin(pin_of_slot[(with_zeros ^ slot) % KW_SLOTS], letters));
    kw_buf_add(name, KW_STR("}"));
    return true;
}

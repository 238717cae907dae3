#include "conf/text.h"

#include <ctype.h>
#include <stdlib.h>
#include <utf8proc.h>

bool kw_text_take_prefix(struct kw_str *text, const char *word)
{
    size_t len = strlen(word);
    if (text->len < len || !kw_str_is((struct kw_str){text->ptr, len}, word))
        return false;
    *text = kw_str_skip(*text, len);
    return true;
}

bool kw_text_take_suffix(struct kw_str *text, const char *word)
{
    size_t len = strlen(word);
    if (text->len < len || !kw_str_is(kw_str_skip(*text, text->len - len), word))
        return false;
    text->len -= len;
    return true;
}

struct kw_str kw_text_trim(struct kw_str text)
{
    static const char *const blanks[] = {" ",      "\t",     "\f",     "\v",     "\x1a",
                                         "\u00a0", "\u200b", "\u202f", "\u3000", "\ufeff"};
    for (size_t before = 0; before != text.len;) {
        before = text.len;
        for (size_t i = 0; i < KW_COUNT(blanks); i++) {
            kw_text_take_prefix(&text, blanks[i]);
            kw_text_take_suffix(&text, blanks[i]);
        }
    }
    return text;
}

int kw_text_hex(struct kw_str text)
{
    if (text.len < 2 || !isxdigit((uint8_t)text.ptr[0]) || !isxdigit((uint8_t)text.ptr[1]))
        return -1;
    return (int)strtol((char[]){text.ptr[0], text.ptr[1], '\0'}, NULL, 16);
}

/* Controls, and the characters that hide or reorder text. */
static bool is_unprintable(int32_t code)
{
    static const int32_t ranges[][2] = {{0, 0x1f},        {0x7f, 0xa0},     {0x200b, 0x200f},
                                        {0x2028, 0x202f}, {0x2060, 0x206f}, {0xfeff, 0xfeff}};
    for (size_t i = 0; i < KW_COUNT(ranges); i++) {
        if (code >= ranges[i][0] && code <= ranges[i][1])
            return true;
    }
    return false;
}

/* The length of the first character, or 0 if it is not UTF-8. */
static size_t decode(struct kw_str text, int32_t *code)
{
    ssize_t len = utf8proc_iterate((const uint8_t *)text.ptr, (ssize_t)text.len, code);
    return len > 0 ? (size_t)len : 0;
}

size_t kw_text_printable(struct kw_str text)
{
    int32_t code;
    size_t len = decode(text, &code);
    return len && !is_unprintable(code) ? len : 0;
}

static size_t first_length(struct kw_str text)
{
    size_t len = decode(text, &(int32_t){0});
    return len ? len : 1;
}

size_t kw_text_characters(struct kw_str text)
{
    size_t count = 0;
    for (; text.len; count++)
        text = kw_str_skip(text, first_length(text));
    return count;
}

size_t kw_text_fitting(struct kw_str text, size_t room)
{
    size_t len = 0;
    for (size_t next;
         len < text.len && (next = first_length(kw_str_skip(text, len))) <= room - len;)
        len += next;
    return len;
}

static void add_escaping(struct kw_buf *out, struct kw_str bytes, const char *special)
{
    while (bytes.len) {
        size_t len = kw_text_printable(bytes);
        if (!len)
            kw_buf_printf(out, "\\x%02x", (unsigned char)bytes.ptr[0]);
        else if (strchr(special, bytes.ptr[0]))
            kw_buf_add(out, KW_STR("\\"));
        kw_buf_add(out, (struct kw_str){bytes.ptr, len});
        bytes = kw_str_skip(bytes, len ? len : 1);
    }
}

void kw_text_add_printable(struct kw_buf *out, struct kw_str bytes)
{
    add_escaping(out, bytes, "");
}

/* The byte that the text starts by spelling as \xHH, or -1. */
static int escaped_byte(struct kw_str text)
{
    return kw_str_starts(text, KW_STR("\\x")) ? kw_text_hex(kw_str_skip(text, 2)) : -1;
}

void kw_text_escape(struct kw_buf *out, struct kw_str bytes)
{
    size_t from = 0;
    for (size_t at = 0; at < bytes.len; at++) {
        if (escaped_byte(kw_str_skip(bytes, at)) >= 0) {
            kw_text_add_printable(out, (struct kw_str){bytes.ptr + from, at - from});
            kw_buf_add(out, KW_STR("\\x5c"));
            from = at + 1;
        }
    }
    kw_text_add_printable(out, kw_str_skip(bytes, from));
}

void kw_text_unescape(struct kw_buf *out, struct kw_str text)
{
    while (text.len) {
        int byte = escaped_byte(text);
        kw_buf_add(out, (struct kw_str){byte < 0 ? text.ptr : &(char){(char)byte}, 1});
        text = kw_str_skip(text, byte < 0 ? 1 : 4);
    }
}

static bool is_plain(struct kw_str bytes)
{
    for (struct kw_str rest = bytes; rest.len;) {
        size_t len = kw_text_printable(rest);
        if (!len || strchr(" \"'\\;#", rest.ptr[0]))
            return false;
        rest = kw_str_skip(rest, len);
    }
    return bytes.len > 0;
}

void kw_text_add_word(struct kw_buf *out, struct kw_str bytes)
{
    struct kw_str quote = is_plain(bytes) ? KW_STR("") : KW_STR("\"");
    kw_buf_add(out, quote);
    add_escaping(out, bytes, "\"\\");
    kw_buf_add(out, quote);
}

const char *kw_text_of(struct kw_buf *buf)
{
    char *end = kw_buf_reserve(buf, 1);
    if (!end)
        return "";
    *end = '\0';
    return buf->data + buf->head;
}

enum {
    LONGEST_NAME = 40
};

static bool same_letter(char a, char b)
{
    return tolower((unsigned char)a) == tolower((unsigned char)b);
}

/* Edits from one word to the other, where swapping two neighbours is one edit. */
static size_t edit_distance(struct kw_str a, struct kw_str b)
{
    size_t edits[LONGEST_NAME + 1][LONGEST_NAME + 1] = {0};
    a.len = KW_MIN(a.len, (size_t)LONGEST_NAME);
    b.len = KW_MIN(b.len, (size_t)LONGEST_NAME);
    for (size_t i = 0; i <= a.len; i++) {
        for (size_t j = 0; j <= b.len; j++) {
            size_t least = i + j;
            if (i && j) {
                least = KW_MIN(edits[i - 1][j], edits[i][j - 1]) + 1;
                size_t replaced = edits[i - 1][j - 1] + !same_letter(a.ptr[i - 1], b.ptr[j - 1]);
                least = KW_MIN(least, replaced);
            }
            if (i > 1 && j > 1 && same_letter(a.ptr[i - 1], b.ptr[j - 2]) &&
                same_letter(a.ptr[i - 2], b.ptr[j - 1]))
                least = KW_MIN(least, edits[i - 2][j - 2] + 1);
            edits[i][j] = least;
        }
    }
    return edits[a.len][b.len];
}

void kw_nearest_offer(struct kw_nearest *nearest, const char *name)
{
    struct kw_str valid = kw_str_of(name);
    size_t distance = edit_distance(nearest->typed, valid);
    /* `max-value-size` and `pass` are far by edits, yet plainly mean one name. */
    if (nearest->typed.len > 3 &&
        (kw_str_contains(nearest->typed, valid) || kw_str_contains(valid, nearest->typed)))
        distance = KW_MIN(distance, (size_t)2);
    if (!nearest->name || distance < nearest->distance) {
        nearest->name = name;
        nearest->distance = distance;
    }
}

/* Text for people: trimming, safe printing and the nearest valid name. */
#pragma once

#include "protocol/buf.h"

/* Also drops what pasting from a web page leaves: no-break and zero-width spaces. */
struct kw_str kw_text_trim(struct kw_str text);

/* Each takes the word off *text, in any letter case, if it is there. */
bool kw_text_take_prefix(struct kw_str *text, const char *word);
bool kw_text_take_suffix(struct kw_str *text, const char *word);

/* The byte that the first two characters spell in hex, or -1. */
int kw_text_hex(struct kw_str text);

/* The length of the first character if it is UTF-8 and safe on a terminal, or else 0. */
size_t kw_text_printable(struct kw_str text);

/* The number of characters, and the length of as many as fit in `room` bytes. A byte that is not
 * UTF-8 counts as one. */
size_t kw_text_characters(struct kw_str text);
size_t kw_text_fitting(struct kw_str text, size_t room);

/* Adds the bytes with each that is not printable as \xHH. */
void kw_text_add_printable(struct kw_buf *out, struct kw_str bytes);

/* The same, and so that no two keys look alike: the second function gives the bytes back. */
void kw_text_escape(struct kw_buf *out, struct kw_str bytes);
void kw_text_unescape(struct kw_buf *out, struct kw_str text);

/* Adds the bytes as a policy file and redis-cli read them: bare if plain, otherwise in quotes. */
void kw_text_add_word(struct kw_buf *out, struct kw_str bytes);

/* The contents as a C string, valid until the next append. Empty if memory ran out. */
const char *kw_text_of(struct kw_buf *buf);

/* Set `typed`, offer each valid name, then read `name`. */
struct kw_nearest {
    struct kw_str typed;
    const char *name;
    size_t distance;
};
void kw_nearest_offer(struct kw_nearest *nearest, const char *name);

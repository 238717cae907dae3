/* The names of what a split key is stored in. docs/stored-format.md describes them. */
#pragma once

#include "protocol/slot.h"

#define KW_REGISTRY KW_STR(KW_HIDDEN_MARK "registry")
#define KW_AGENDA KW_STR(KW_HIDDEN_MARK "agenda")

enum {
    KW_OWNER_RECORD = -1,
    KW_GENERATION_LEN = 16 /* lower-case hex digits */
};

/* Whether a key can have buckets. On a Cluster they must be in its slot, which cannot be arranged
 * for a name whose first braces are empty. */
bool kw_key_can_split(struct kw_str key, bool clustered);

/* Appends the start of every name that belongs to the key. */
void kw_stem_of(struct kw_buf *name, struct kw_str key);

/* An element lives in the bucket that this leaves when divided by their number. */
uint32_t kw_element_crc(struct kw_str element);

/* The key that a hidden name was made for; empty if there is none. */
struct kw_str kw_hidden_owner(struct kw_str name);

/* Whether the text is a stem, a generation and a colon, which is how a layout's names start. */
bool kw_prefix_is_sound(struct kw_str prefix);

/* Cuts the name of a bucket or an owner record into its layout's prefix and its index, which for
 * the latter is KW_OWNER_RECORD. False for any other name. */
KW_MUST_CHECK bool kw_piece_parse(struct kw_str name, struct kw_str *prefix, int64_t *index);

/* Whether an HSCAN or SSCAN cursor came from a split key. A plain key would take it, and skip. */
bool kw_cursor_is_tagged(struct kw_str cursor);

/* Adds one element to a checksum of a key's content that does not depend on their order. */
uint32_t kw_digest_add(uint32_t digest, struct kw_str element, struct kw_str value);

/* The family that a key belongs to, as a glob: user:1842:cart is one of user:*:cart. */
#pragma once

#include "protocol/buf.h"

/* Adds a glob that matches the key, with * for each part that looks like an id: a number, a date,
 * a UUID, a token, an e-mail address or binary. */
void kw_pattern_add(struct kw_buf *out, struct kw_str key);

/* Groups keys. It starts from kw_pattern_add, and also takes for an id any part but the first in
 * which four or more otherwise equal patterns differ, as names do. */
struct kw_patterns {
    struct kw_buf *globs; /* in order of first appearance */
    size_t count;
    size_t *of; /* for each key, its index in `globs` */
};

/* Returns false if memory has run out. Free the result either way. */
KW_MUST_CHECK bool kw_patterns_group(struct kw_patterns *patterns, const struct kw_str *keys,
                                     size_t count);
void kw_patterns_free(struct kw_patterns *patterns);

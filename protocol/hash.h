/* The keyed hash for bytes that clients choose, and uthash set up to use it. Include this header
 * instead of <uthash.h>. An add that found no memory leaves the item's hh.tbl NULL. */
#pragma once

#include "protocol/str.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

extern unsigned char kw_hash_secret[XXH3_SECRET_SIZE_MIN];

/* Call once, before any table exists. Tests pass a fixed seed. */
void kw_hash_seed(struct kw_str seed);

static inline uint64_t kw_hash(struct kw_str bytes)
{
    return XXH3_64bits_withSecret(bytes.ptr, bytes.len, kw_hash_secret, sizeof kw_hash_secret);
}

#define HASH_NONFATAL_OOM 1
#define HASH_FUNCTION(key, len, hash) \
    ((hash) = (unsigned)kw_hash((struct kw_str){(const char *)(key), len}))
#include <uthash.h>

/* Empties a table, and then hands each of its items to a function that frees it. */
#define KW_HASH_FREE(head, free_item) \
    do { \
        typeof(head) item_ = (head), next_; \
        HASH_CLEAR(hh, head); \
        for (; item_; item_ = next_) { \
            next_ = item_->hh.next; \
            free_item(item_); \
        } \
    } while (0)

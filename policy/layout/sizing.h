/* How many buckets a key gets when no one has named a number. */
#pragma once

#include "policy/layout/marker.h"

enum {
    KW_COMPACT_ENTRIES = 128 /* the least of the defaults of Redis's *-max-listpack-entries */
};

struct kw_bucket_count {
    uint32_t buckets;
    uint64_t sizing; /* as in the marker */
};

/* Keeps the mean bucket under 10 KB, and nearly all within `compact_entries`, up to the element
 * count that it returns as `sizing`. */
struct kw_bucket_count kw_size_choose(uint64_t count, uint64_t element_bytes,
                                      uint64_t compact_entries);

/* Whether the key should get another bucket count. `rule_buckets` is its rule's option. */
bool kw_size_is_outgrown(const struct kw_marker *marker, uint32_t rule_buckets);

/* Whether a plain key gains by being split under `buckets = N`. `compact` is its encoding. */
bool kw_size_is_worth_splitting(uint64_t count, uint64_t bytes, bool compact);

/* A key, and how it is stored. */
struct kw_footprint {
    uint64_t count, element_bytes, name_bytes;
    uint32_t buckets;     /* 0 for a plain key */
    bool compact;         /* for a plain key */
    bool compact_buckets; /* the server has a compact encoding for its type */
};

/* An estimate of the bytes that Redis needs to move the key into this many buckets, or into none.
 */
uint64_t kw_size_growth(struct kw_footprint key, uint32_t buckets);

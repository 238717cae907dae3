#include "policy/layout/sizing.h"

#include "policy/rules/rule.h"

enum {
    MOST_BUCKET_BYTES = 9000, /* leaves room for the sample to be a little off */
    FEWEST_BUCKETS = 2,
    /* One long value is enough to lose the compact encoding, and that alone makes no key big. */
    SMALL_KEY_BYTES = 64 * 1024,

    /* What Redis needs beside the bytes themselves. */
    KEY_BYTES = 128,
    COMPACT_ENTRY_BYTES = 4,
    TABLE_ENTRY_BYTES = 64,
    REHASH_BYTES = 16,
    COMPACT_ELEMENT_BYTES = 132
};

struct kw_bucket_count kw_size_choose(uint64_t count, uint64_t element_bytes,
                                      uint64_t compact_entries)
{
    /* A server that has the compact encoding all but switched off gains nothing by tiny buckets. */
    uint64_t entries = compact_entries < 8 ? KW_COMPACT_ENTRIES : compact_entries;
    entries = KW_MIN(entries, KW_COMPACT_ENTRIES) * 3 / 4;
    entries = KW_MAX(KW_MIN(entries, MOST_BUCKET_BYTES / KW_MAX(element_bytes, 1)), 1);

    uint32_t buckets = FEWEST_BUCKETS;
    while (buckets < KW_MOST_BUCKETS && buckets * entries * 2 / 3 < count)
        buckets *= 2;
    return (struct kw_bucket_count){buckets,
                                    buckets < KW_MOST_BUCKETS ? buckets * entries : 1ULL << 50};
}

bool kw_size_is_outgrown(const struct kw_marker *marker, uint32_t rule_buckets)
{
    uint32_t buckets = marker->layout.buckets;
    if (marker->sizing == KW_SIZED_BY_OPERATOR)
        return false;
    if (marker->sizing != KW_SIZED_BY_RULE)
        return marker->count > marker->sizing ||
               (marker->count < marker->sizing / 64 && buckets > FEWEST_BUCKETS);
    /* Only upwards, or two proxies with different rules would move the key to and fro. */
    return rule_buckets == KW_BUCKETS_AUTO ? marker->count > (uint64_t)buckets * KW_COMPACT_ENTRIES
                                           : rule_buckets > buckets;
}

bool kw_size_is_worth_splitting(uint64_t count, uint64_t bytes, bool compact)
{
    return !compact && count > 1 && (count > KW_COMPACT_ENTRIES || bytes > SMALL_KEY_BYTES);
}

static uint64_t overhead(struct kw_footprint key)
{
    bool compact = key.buckets
                       ? key.compact_buckets && key.count / key.buckets <= KW_COMPACT_ENTRIES &&
                             key.element_bytes <= COMPACT_ELEMENT_BYTES
                       : key.compact;
    uint64_t entry = compact ? COMPACT_ENTRY_BYTES
                             : TABLE_ENTRY_BYTES +
                                   KW_MIN(key.element_bytes, (uint64_t)COMPACT_ELEMENT_BYTES) / 8;
    return KW_MIN(key.buckets, key.count) * (KEY_BYTES + key.name_bytes) + key.count * entry;
}

uint64_t kw_size_growth(struct kw_footprint key, uint32_t buckets)
{
    struct kw_footprint moved = key;
    moved.buckets = buckets;
    moved.compact = false;
    uint64_t before = overhead(key), after = overhead(moved);
    /* A table is freed long after its elements have left, and doubles in one go as they come. */
    after += key.count * REHASH_BYTES;
    return after > before ? after - before : 0;
}

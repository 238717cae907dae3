#include "policy/limits/growing_keys.h"

enum {
    MOST_WEIGHT = 1024,
    BUSY = 256, /* elements added, after which a key that was there before is worth one look */
};

static uint32_t add_capped(uint32_t total, uint64_t more)
{
    return KW_MIN(total + more, UINT32_MAX);
}

static bool nears_limit(const struct kw_growing_key *key, struct kw_size limit)
{
    return key->added > limit.length / 2 || key->added_bytes > limit.bytes / 2 ||
           (uint64_t)key->length + key->added > limit.length ||
           key->bytes + key->added_bytes > limit.bytes;
}

enum kw_probe_priority kw_growing_keys_write(struct kw_growing_keys *growing, uint64_t id,
                                             struct kw_size growth, struct kw_size limit)
{
    struct kw_growing_key *key = &growing->keys[id % KW_GROWING_KEYS];
    struct kw_growing_key passing;
    if (key->tag != id >> 32) {
        if (key->weight && --key->weight)
            key = &passing;
        *key = (struct kw_growing_key){.tag = id >> 32};
    }
    key->weight += key->weight < MOST_WEIGHT;
    key->writes = add_capped(key->writes, 1);
    key->added = add_capped(key->added, growth.length);
    key->added_bytes = add_capped(key->added_bytes, growth.bytes);
    if (nears_limit(key, limit))
        return KW_PRIORITY_HIGH;
    growing->random = growing->random * 1664525 + 1013904223;
    if (growing->random < UINT32_MAX / KW_WRITES_A_SAMPLE)
        return KW_PRIORITY_NORMAL;
    if (key->measured)
        return KW_PRIORITY_NONE;
    if (key->added >= BUSY && key->added - growth.length < BUSY)
        return KW_PRIORITY_NORMAL;
    return key->writes & (key->writes - 1) ? KW_PRIORITY_NONE : KW_PRIORITY_LOW;
}

/* The elements that a key holds past its limits. */
static uint64_t excess(struct kw_size size, struct kw_size limit)
{
    uint64_t allowed = KW_MIN(size.length, limit.length);
    if (size.bytes > limit.bytes) {
        uint64_t by_bytes =
            (uint64_t)((double)size.length * (double)limit.bytes / (double)size.bytes);
        allowed = KW_MIN(allowed, by_bytes);
    }
    return size.length - allowed;
}

uint64_t kw_growing_keys_measured(struct kw_growing_keys *growing, uint64_t id, struct kw_size size,
                                  struct kw_size limit)
{
    struct kw_growing_key *place = &growing->keys[id % KW_GROWING_KEYS];
    bool tracked = place->tag == id >> 32;
    struct kw_growing_key key = tracked ? *place : (struct kw_growing_key){.writes = 1, .added = 1};
    uint64_t gained = size.length - KW_MIN(size.length, key.length);
    uint64_t past = excess(size, limit);
    uint64_t refused = KW_MIN(KW_MIN(gained, past), key.added);
    if (tracked || past)
        *place = (struct kw_growing_key){.tag = id >> 32,
                                         .weight = past ? MOST_WEIGHT : key.weight,
                                         .measured = true,
                                         .length = add_capped(0, size.length),
                                         .bytes = size.bytes};
    return refused ? (refused * key.writes + key.added - 1) / key.added : 0;
}

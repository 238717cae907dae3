#include "policy/limits/suspects.h"

enum {
    MOST_WEIGHT = 1024,
    BUSY = 256, /* elements added, after which a key that was there before is worth one look */
};

static uint32_t add_capped(uint32_t total, uint64_t more)
{
    return KW_MIN(total + more, UINT32_MAX);
}

static bool is_strong(const struct kw_suspect *key, struct kw_size limit)
{
    return key->added > limit.length / 2 || key->added_bytes > limit.bytes / 2 ||
           (uint64_t)key->length + key->added > limit.length ||
           key->bytes + key->added_bytes > limit.bytes;
}

enum kw_suspicion kw_suspects_write(struct kw_suspects *suspects, uint64_t id,
                                    struct kw_size growth, struct kw_size limit)
{
    struct kw_suspect *key = &suspects->keys[id % KW_SUSPECTS];
    struct kw_suspect passing;
    if (key->tag != id >> 32) {
        if (key->weight && --key->weight)
            key = &passing;
        *key = (struct kw_suspect){.tag = id >> 32};
    }
    key->weight += key->weight < MOST_WEIGHT;
    key->writes = add_capped(key->writes, 1);
    key->added = add_capped(key->added, growth.length);
    key->added_bytes = add_capped(key->added_bytes, growth.bytes);
    if (is_strong(key, limit))
        return KW_SUSPICION_STRONG;
    suspects->random = suspects->random * 1664525 + 1013904223;
    if (suspects->random < UINT32_MAX / KW_SUSPECT_SAMPLE)
        return KW_SUSPICION_SAMPLE;
    if (key->measured)
        return KW_SUSPICION_NONE;
    if (key->added >= BUSY && key->added - growth.length < BUSY)
        return KW_SUSPICION_SAMPLE;
    return key->writes & (key->writes - 1) ? KW_SUSPICION_NONE : KW_SUSPICION_NEW;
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

uint64_t kw_suspects_measured(struct kw_suspects *suspects, uint64_t id, struct kw_size size,
                              struct kw_size limit)
{
    struct kw_suspect *place = &suspects->keys[id % KW_SUSPECTS];
    bool tracked = place->tag == id >> 32;
    struct kw_suspect key = tracked ? *place : (struct kw_suspect){.writes = 1, .added = 1};
    uint64_t gained = size.length - KW_MIN(size.length, key.length);
    uint64_t past = excess(size, limit);
    uint64_t refused = KW_MIN(KW_MIN(gained, past), key.added);
    if (tracked || past)
        *place = (struct kw_suspect){.tag = id >> 32,
                                     .weight = past ? MOST_WEIGHT : key.weight,
                                     .measured = true,
                                     .length = add_capped(0, size.length),
                                     .bytes = size.bytes};
    return refused ? (refused * key.writes + key.added - 1) / key.added : 0;
}

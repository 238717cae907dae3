/* Recent hits of keys that are not yet worth an exact count. Each key has four possible places; a
 * newcomer takes the one with the fewest hits. So a count may be too low, but is never too high. */
#pragma once

#include <stdint.h>

enum {
    KW_SKETCH_ROWS = 2048,
    KW_SKETCH_WAYS = 4,
    KW_SKETCH_SPAN_MS = 1000 /* a count starts again this long after its first hit */
};

struct kw_sketch_cell {
    uint64_t id;
    uint32_t hits;
    uint32_t since_ms; /* the low bits of the time */
};

/* Zero first. */
struct kw_sketch {
    _Alignas(64) struct kw_sketch_cell rows[KW_SKETCH_ROWS][KW_SKETCH_WAYS]; /* a cache line each */
};

struct kw_recent_hits {
    uint32_t hits;
    uint64_t since_ms, until_ms;
};

/* Starts to bring the key's places into the CPU's cache. */
void kw_sketch_prefetch(struct kw_sketch *sketch, uint64_t id);

/* Returns the key's count so far. */
uint32_t kw_sketch_add(struct kw_sketch *sketch, uint64_t id, uint32_t hits, uint64_t now_ms);

/* Removes the key. */
struct kw_recent_hits kw_sketch_take(struct kw_sketch *sketch, uint64_t id, uint64_t now_ms);

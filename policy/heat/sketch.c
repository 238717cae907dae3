#include "policy/heat/sketch.h"

#include <stddef.h>

static struct kw_sketch_cell *row_of(struct kw_sketch *sketch, uint64_t id)
{
    return sketch->rows[(id >> 32) % KW_SKETCH_ROWS];
}

static uint32_t age(const struct kw_sketch_cell *cell, uint64_t now_ms)
{
    return (uint32_t)now_ms - cell->since_ms;
}

static uint32_t live_hits(const struct kw_sketch_cell *cell, uint64_t now_ms)
{
    return age(cell, now_ms) < KW_SKETCH_SPAN_MS ? cell->hits : 0;
}

void kw_sketch_prefetch(struct kw_sketch *sketch, uint64_t id)
{
    __builtin_prefetch(row_of(sketch, id), 1);
}

uint32_t kw_sketch_add(struct kw_sketch *sketch, uint64_t id, uint32_t hits, uint64_t now_ms)
{
    struct kw_sketch_cell *row = row_of(sketch, id);
    /* Of those seen once the oldest goes, which leaves each newcomer time for a second hit. */
    uint64_t least = UINT64_MAX;
    size_t victim = 0;
    for (size_t way = 0; way < KW_SKETCH_WAYS; way++) {
        uint32_t live = live_hits(&row[way], now_ms);
        if (row[way].id == id && live)
            return row[way].hits += hits;
        uint64_t rank = live < 2 * hits ? 0 : live;
        uint64_t worth = rank << 32 | (live ? ~age(&row[way], now_ms) : 0);
        victim = worth < least ? way : victim;
        least = worth < least ? worth : least;
    }
    row[victim] = (struct kw_sketch_cell){id, hits, (uint32_t)now_ms};
    return hits;
}

struct kw_recent_hits kw_sketch_take(struct kw_sketch *sketch, uint64_t id, uint64_t now_ms)
{
    struct kw_sketch_cell *row = row_of(sketch, id);
    for (struct kw_sketch_cell *cell = row; cell < row + KW_SKETCH_WAYS; cell++) {
        if (cell->id == id && live_hits(cell, now_ms)) {
            struct kw_recent_hits recent = {cell->hits, now_ms - age(cell, now_ms), now_ms};
            cell->hits = 0;
            return recent;
        }
    }
    return (struct kw_recent_hits){0};
}

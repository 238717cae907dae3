/* Memory that is freed all at once. A zeroed arena is empty. */
#pragma once

#include "protocol/str.h"

struct kw_arena {
    struct kw_arena_block *blocks;
    bool failed; /* some call found no memory and returned NULL */
};

/* Returns zeroed memory. */
void *kw_arena_alloc(struct kw_arena *arena, size_t size);

/* Returns a NUL-terminated copy. */
char *kw_arena_copy(struct kw_arena *arena, struct kw_str bytes);

/* Returns `items`, or a larger copy, with room for one more. The array must have been built by
 * this function alone, from a count of 0. */
void *kw_arena_extend(struct kw_arena *arena, void *items, size_t count, size_t item_size);

/* Adds an item to a struct with the members `items` and `count`. A failure shows in the arena. */
#define KW_ARENA_PUSH(arena, list, item) \
    do { \
        void *grown = kw_arena_extend(arena, (list)->items, (list)->count, sizeof(item)); \
        if (grown) { \
            (list)->items = grown; \
            (list)->items[(list)->count++] = (item); \
        } \
    } while (0)

void kw_arena_free(struct kw_arena *arena);

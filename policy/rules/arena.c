#include "policy/rules/arena.h"

#include <stdlib.h>

struct kw_arena_block {
    struct kw_arena_block *next;
    max_align_t data[];
};

void *kw_arena_alloc(struct kw_arena *arena, size_t size)
{
    struct kw_arena_block *block = calloc(1, sizeof *block + size);
    if (!block) {
        arena->failed = true;
        return NULL;
    }
    block->next = arena->blocks;
    arena->blocks = block;
    return block->data;
}

char *kw_arena_copy(struct kw_arena *arena, struct kw_str bytes)
{
    char *copy = kw_arena_alloc(arena, bytes.len + 1);
    if (copy && bytes.len)
        memcpy(copy, bytes.ptr, bytes.len);
    return copy;
}

void *kw_arena_extend(struct kw_arena *arena, void *items, size_t count, size_t item_size)
{
    if (count & (count - 1)) /* arrays are full at each power of two */
        return items;
    void *larger = kw_arena_alloc(arena, (count ? count * 2 : 1) * item_size);
    if (larger && count)
        memcpy(larger, items, count * item_size);
    return larger;
}

void kw_arena_free(struct kw_arena *arena)
{
    while (arena->blocks) {
        struct kw_arena_block *block = arena->blocks;
        arena->blocks = block->next;
        free(block);
    }
}

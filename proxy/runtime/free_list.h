/* A worker's free list for objects of one size, so that a request costs no allocation. */
#pragma once

#include "protocol/str.h"

#include <stdlib.h>

struct kw_free_list {
    void *first;
    size_t count;
};

#ifdef __SANITIZE_ADDRESS__
#define KW_FREE_LIST_KEEPS 0 /* so that a use after free is seen */
#else
#define KW_FREE_LIST_KEEPS 8192
#endif

/* The bytes are not cleared. Returns NULL if memory has run out. */
static inline void *kw_free_list_take(struct kw_free_list *pool, size_t size)
{
    void *object = pool->first;
    if (KW_UNLIKELY(!object))
        return malloc(size);
    memcpy(&pool->first, object, sizeof pool->first);
    pool->count--;
    return object;
}

static inline void kw_free_list_give(struct kw_free_list *pool, void *object)
{
    if (KW_UNLIKELY(pool->count == KW_FREE_LIST_KEEPS)) {
        free(object);
        return;
    }
    memcpy(object, &pool->first, sizeof pool->first);
    pool->first = object;
    pool->count++;
}

static inline void kw_free_list_empty(struct kw_free_list *pool)
{
    while (pool->first)
        free(kw_free_list_take(pool, 1));
}

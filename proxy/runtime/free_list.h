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
static inline void *kw_free_list_take(struct kw_free_list *list, size_t size)
{
    void *object = list->first;
    if (KW_UNLIKELY(!object))
        return malloc(size);
    memcpy(&list->first, object, sizeof list->first);
    list->count--;
    return object;
}

static inline void kw_free_list_give(struct kw_free_list *list, void *object)
{
    if (KW_UNLIKELY(list->count == KW_FREE_LIST_KEEPS)) {
        free(object);
        return;
    }
    memcpy(object, &list->first, sizeof list->first);
    list->first = object;
    list->count++;
}

static inline void kw_free_list_empty(struct kw_free_list *list)
{
    while (list->first)
        free(kw_free_list_take(list, 1));
}

/* What the fuzz targets share. */
#pragma once

#include "protocol/reply.h"

#include <assert.h>
#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static inline struct kw_str fuzz_input(const uint8_t *data, size_t size)
{
    return (struct kw_str){(const char *)data, size};
}

static inline void assert_within(struct kw_str part, struct kw_str whole)
{
    assert(!part.len || (part.ptr >= whole.ptr && part.ptr + part.len <= whole.ptr + whole.len));
}

/* A copy that ends where its allocation does, so that ASan sees any read past it. */
static inline char *exact_copy(struct kw_str bytes)
{
    char *copy = malloc(bytes.len);
    assert(copy);
    return memcpy(copy, bytes.ptr, bytes.len);
}

/* The proxy looks inside only the replies that its scanner has accepted. */
static inline bool is_one_reply(struct kw_str input)
{
    struct kw_scanner scanner = {0};
    const char *at = input.ptr, *end = at + input.len;
    return kw_scan(&scanner, &at, end) == KW_SCAN_DONE && at == end;
}

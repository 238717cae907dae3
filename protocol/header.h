/* The "<digits>\r\n" that follows the type byte of a RESP length header. */
#pragma once

#include "protocol/str.h"

enum kw_header_status {
    KW_HEADER_OK,
    KW_HEADER_MORE,
    KW_HEADER_BAD
};

enum kw_header_status kw_header_read_any(const char **at, const char *end, int64_t *value);

/* *at points at the type byte, and moves past the line only on KW_HEADER_OK. */
__attribute__((always_inline)) static inline enum kw_header_status
kw_header_read(const char **at, const char *end, int64_t *value)
{
    const char *line = *at;
    if (KW_LIKELY(end - line >= 5)) {
        unsigned first = (unsigned)(line[1] - '0'), second = (unsigned)(line[2] - '0');
        if (first <= 9 && !memcmp(line + 2, "\r\n", 2)) {
            *value = first;
            *at = line + 4;
            return KW_HEADER_OK;
        }
        if (first - 1 <= 8 && second <= 9 && !memcmp(line + 3, "\r\n", 2)) {
            *value = first * 10 + second;
            *at = line + 5;
            return KW_HEADER_OK;
        }
    }
    /* Copies, so that the caller's variables stay in registers. */
    int64_t number = 0;
    const char *next = line;
    enum kw_header_status status = kw_header_read_any(&next, end, &number);
    *at = next;
    *value = number;
    return status;
}

/* A growing byte queue. A zeroed one is empty and owns nothing. */
#pragma once

#include "protocol/str.h"

#include <stdarg.h>

/* An append that finds no memory adds nothing and sets `failed`, which stays set and stops later
 * appends, so a writer checks once, when it is done. */
struct kw_buf {
    char *data;
    size_t head; /* bytes already taken off the front */
    size_t tail;
    size_t capacity;
    bool failed;
    bool needed; /* a good part of its capacity, since it was last trimmed */
};

static inline size_t kw_buf_len(const struct kw_buf *buf)
{
    return buf->tail - buf->head;
}

/* Valid until the next append. */
static inline struct kw_str kw_buf_str(const struct kw_buf *buf)
{
    return (struct kw_str){buf->data ? buf->data + buf->head : "", kw_buf_len(buf)};
}

char *kw_buf_grow(struct kw_buf *buf, size_t room);

/* Returns space for `room` bytes at the tail, or NULL. Add what was written to `tail`. */
static inline char *kw_buf_reserve(struct kw_buf *buf, size_t room)
{
    return KW_LIKELY(buf->capacity - buf->tail > room) ? buf->data + buf->tail
                                                       : kw_buf_grow(buf, room);
}

static inline void kw_buf_add(struct kw_buf *buf, struct kw_str bytes)
{
    char *space = bytes.len && bytes.ptr ? kw_buf_reserve(buf, bytes.len) : NULL;
    if (KW_LIKELY(space)) {
        memcpy(space, bytes.ptr, bytes.len);
        buf->tail += bytes.len;
    }
}

static inline void kw_buf_take(struct kw_buf *buf, size_t count)
{
    buf->head += count;
    if (buf->head == buf->tail) {
        buf->needed |= buf->tail > buf->capacity / 4;
        buf->head = buf->tail = 0;
    }
}

static inline void kw_buf_clear(struct kw_buf *buf)
{
    buf->head = buf->tail = 0;
    buf->failed = false;
}

KW_PRINTF(2) void kw_buf_printf(struct kw_buf *buf, const char *format, ...);
__attribute__((format(printf, 2, 0))) void kw_buf_vprintf(struct kw_buf *buf, const char *format,
                                                          va_list arguments);

/* Adds arbitrary bytes as one printable ASCII word, fit for a log or an INFO line: anything else,
 * and each of space " ' , = \ becomes \xHH. */
void kw_buf_add_escaped(struct kw_buf *buf, struct kw_str bytes);

/* Turns control characters into spaces, from an offset on, so that the text stays one line. */
void kw_buf_blank_controls(struct kw_buf *buf, size_t from);

/* Frees an empty buffer that has grown past `keep` bytes, unless it was needed since last time. */
void kw_buf_trim(struct kw_buf *buf, size_t keep);

/* Leaves the buffer zeroed. */
void kw_buf_free(struct kw_buf *buf);

/* Declares a buffer that is freed when it goes out of scope. */
#define KW_SCOPED_BUF(name) __attribute__((cleanup(kw_buf_free))) struct kw_buf name = {0}

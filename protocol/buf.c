#include "protocol/buf.h"

#include <stdio.h>
#include <stdlib.h>

enum {
    SMALLEST_CAPACITY = 256
};

static char *fail(struct kw_buf *buf)
{
    buf->failed = true;
    buf->capacity = buf->tail; /* sends every later append here */
    return NULL;
}

char *kw_buf_grow(struct kw_buf *buf, size_t room)
{
    size_t len = kw_buf_len(buf);
    if (buf->failed || room > SIZE_MAX / 4)
        return fail(buf);
    /* Moving no more bytes than were taken keeps the cost linear. */
    if (buf->head && buf->head >= len) {
        memcpy(buf->data, buf->data + buf->head, len);
        buf->head = 0;
        buf->tail = len;
    }
    if (buf->capacity - buf->tail <= room) {
        size_t capacity = KW_MAX(buf->capacity * 2, (size_t)SMALLEST_CAPACITY);
        capacity = KW_MAX(capacity, buf->tail + room + 1);
        char *data = realloc(buf->data, capacity);
        if (!data)
            return fail(buf);
        buf->data = data;
        buf->capacity = capacity;
    }
    return buf->data + buf->tail;
}

void kw_buf_vprintf(struct kw_buf *buf, const char *format, va_list arguments)
{
    for (size_t room = 128;;) {
        char *space = kw_buf_reserve(buf, room);
        if (!space)
            return;
        va_list copy;
        va_copy(copy, arguments);
        size_t len = (size_t)vsnprintf(space, room + 1, format, copy);
        va_end(copy);
        if (len <= room) {
            buf->tail += len;
            return;
        }
        room = len;
    }
}

void kw_buf_printf(struct kw_buf *buf, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    kw_buf_vprintf(buf, format, arguments);
    va_end(arguments);
}

void kw_buf_add_escaped(struct kw_buf *buf, struct kw_str bytes)
{
    for (size_t i = 0; i < bytes.len; i++) {
        unsigned char byte = (unsigned char)bytes.ptr[i];
        if (byte <= ' ' || byte > '~' || strchr("\"',=\\", byte))
            kw_buf_printf(buf, "\\x%02x", byte);
        else
            kw_buf_add(buf, (struct kw_str){bytes.ptr + i, 1});
    }
}

void kw_buf_blank_controls(struct kw_buf *buf, size_t from)
{
    for (size_t i = buf->head + from; i < buf->tail; i++)
        if ((unsigned char)buf->data[i] < ' ' || buf->data[i] == '\x7f')
            buf->data[i] = ' ';
}

void kw_buf_trim(struct kw_buf *buf, size_t keep)
{
    if (!kw_buf_len(buf) && buf->capacity > keep && !buf->needed)
        kw_buf_free(buf);
    buf->needed = false;
}

void kw_buf_free(struct kw_buf *buf)
{
    free(buf->data);
    *buf = (struct kw_buf){0};
}

#include "protocol/frame.h"

#include "protocol/header.h"
#include "protocol/write.h"

#include <hiredis/sds.h>
#include <stdio.h>
#include <stdlib.h>

#define LONGEST_BULK ((int64_t)4 << 30)

static enum kw_frame_status reject(struct kw_arguments *arguments, const char *reason)
{
    snprintf(arguments->error, sizeof arguments->error, "%s", reason);
    return KW_FRAME_ERROR;
}

static enum kw_frame_status reject_type(struct kw_arguments *arguments, char type)
{
    snprintf(arguments->error, sizeof arguments->error, "expected '$', got '%c'",
             type < ' ' ? ' ' : type);
    return KW_FRAME_ERROR;
}

static bool grow(struct kw_arguments *arguments)
{
    uint32_t capacity = KW_MAX(arguments->capacity * 2, 64U);
    struct kw_str *items = reallocarray(arguments->items, capacity, sizeof *items);
    if (!items)
        return false;
    arguments->items = items;
    arguments->capacity = capacity;
    return true;
}

/* Returns KW_FRAME_CALL once it has a length. */
static inline enum kw_frame_status read_length(struct kw_arguments *arguments, const char **at,
                                               const char *end, bool guest, int64_t *len)
{
    if (KW_UNLIKELY(*at == end))
        return KW_FRAME_MORE;
    if (KW_UNLIKELY(**at != '$'))
        return reject_type(arguments, **at);
    enum kw_header_status status = kw_header_read(at, end, len);
    if (KW_UNLIKELY(status == KW_HEADER_MORE))
        return KW_FRAME_MORE;
    if (KW_UNLIKELY(status == KW_HEADER_BAD || *len < 0 || *len > LONGEST_BULK))
        return reject(arguments, "invalid bulk length");
    if (KW_UNLIKELY(*len > KW_GUEST_BULK && guest))
        return reject(arguments, "unauthenticated bulk length");
    return KW_FRAME_CALL;
}

__attribute__((always_inline)) static inline enum kw_frame_status
read_array(struct kw_framer *framer, struct kw_arguments *arguments, struct kw_str input,
           bool guest, struct kw_frame *frame)
{
    const char *at = input.ptr, *end = at + input.len;
    int64_t count;
    enum kw_header_status header = kw_header_read(&at, end, &count);
    if (KW_UNLIKELY(header == KW_HEADER_MORE))
        return KW_FRAME_MORE;
    if (KW_UNLIKELY(header == KW_HEADER_BAD || count > INT32_MAX))
        return reject(arguments, "invalid multibulk length");
    if (KW_UNLIKELY(count > KW_GUEST_ARGUMENTS && guest))
        return reject(arguments, "unauthenticated multibulk length");
    if (KW_UNLIKELY(count <= 0)) {
        frame->size = (size_t)(at - input.ptr);
        return KW_FRAME_EMPTY;
    }

    uint32_t argc = (uint32_t)count, known = 0;
    size_t missing = 0;
    enum kw_frame_status status = KW_FRAME_CALL;
    while (known < argc) {
        int64_t len;
        status = read_length(arguments, &at, end, guest, &len);
        if (KW_UNLIKELY(status != KW_FRAME_CALL))
            break;
        if (KW_UNLIKELY(known == arguments->capacity) && !grow(arguments))
            return reject(arguments, "out of memory");
        if (KW_UNLIKELY(end - at < len + 2)) {
            arguments->items[known++] = (struct kw_str){NULL, (size_t)len};
            missing = (size_t)len + 2;
            status = KW_FRAME_MORE;
            break;
        }
        if (KW_UNLIKELY(memcmp(at + len, "\r\n", 2)))
            return reject(arguments, "invalid CRLF in request");
        arguments->items[known++] = (struct kw_str){at, (size_t)len};
        at += len + 2;
    }
    frame->size = (size_t)(at - input.ptr);
    frame->known = known;
    frame->call.argv = arguments->items;
    frame->call.argc = argc;
    frame->call.raw = (struct kw_str){input.ptr, frame->size};
    if (KW_UNLIKELY(status == KW_FRAME_MORE))
        *framer = (struct kw_framer){frame->size + missing, argc - known};
    return status;
}

/* Steps from header to header. Returns KW_FRAME_CALL when the whole array is there. */
__attribute__((noinline)) static enum kw_frame_status
advance(struct kw_framer *framer, struct kw_arguments *arguments, struct kw_str input, bool guest)
{
    for (; framer->next <= input.len; framer->left--) {
        if (!framer->left)
            return KW_FRAME_CALL;
        const char *at = input.ptr + framer->next;
        int64_t len;
        enum kw_frame_status status =
            read_length(arguments, &at, input.ptr + input.len, guest, &len);
        if (status != KW_FRAME_CALL)
            return status;
        framer->next = (size_t)(at - input.ptr) + (size_t)len + 2;
    }
    return KW_FRAME_MORE;
}

static enum kw_frame_status rewrite_inline(struct kw_arguments *arguments, struct kw_str line)
{
    sds text = sdsnewlen(line.ptr, line.len);
    int count = 0;
    sds *words = text ? sdssplitargs(text, &count) : NULL;
    sdsfree(text);
    if (!words)
        return reject(arguments, "unbalanced quotes in request");
    kw_buf_clear(&arguments->rewritten);
    kw_write_array(&arguments->rewritten, (size_t)count);
    for (int i = 0; i < count; i++)
        kw_write_bulk(&arguments->rewritten, (struct kw_str){words[i], sdslen(words[i])});
    sdsfreesplitres(words, count);
    return arguments->rewritten.failed ? reject(arguments, "out of memory") : KW_FRAME_CALL;
}

__attribute__((noinline)) static enum kw_frame_status
read_inline(struct kw_arguments *arguments, struct kw_str input, bool guest, struct kw_frame *frame)
{
    const char *newline = memchr(input.ptr, '\n', KW_MIN(input.len, (size_t)KW_LONGEST_INLINE + 1));
    if (!newline)
        return input.len > KW_LONGEST_INLINE ? reject(arguments, "too big inline request")
                                             : KW_FRAME_MORE;
    size_t len = (size_t)(newline - input.ptr);
    enum kw_frame_status status = rewrite_inline(arguments, (struct kw_str){input.ptr, len});
    struct kw_framer unused;
    if (status == KW_FRAME_CALL)
        status = read_array(&unused, arguments, kw_buf_str(&arguments->rewritten), guest, frame);
    frame->size = len + 1;
    return status;
}

enum kw_frame_status kw_frame_next(struct kw_framer *framer, struct kw_arguments *arguments,
                                   struct kw_str input, bool guest, struct kw_frame *frame)
{
    if (KW_UNLIKELY(!input.len))
        return KW_FRAME_MORE;
    if (KW_UNLIKELY(input.ptr[0] != '*'))
        return read_inline(arguments, input, guest, frame);
    if (KW_UNLIKELY(framer->next)) {
        enum kw_frame_status status = advance(framer, arguments, input, guest);
        if (status != KW_FRAME_CALL)
            return status;
        *framer = (struct kw_framer){0};
    }
    return read_array(framer, arguments, input, guest, frame);
}

void kw_frame_peek(struct kw_arguments *arguments, struct kw_str input, struct kw_frame *frame)
{
    struct kw_framer unused;
    frame->known = 0;
    if (read_array(&unused, arguments, input, false, frame) == KW_FRAME_ERROR)
        frame->known = 0;
}

enum kw_frame_status kw_frame_discard(struct kw_framer *framer, struct kw_arguments *arguments,
                                      struct kw_str *input)
{
    enum kw_frame_status status = advance(framer, arguments, *input, false);
    size_t gone = KW_MIN(framer->next, input->len);
    *input = kw_str_skip(*input, gone);
    framer->next -= gone;
    return status == KW_FRAME_CALL ? KW_FRAME_EMPTY : status;
}

void kw_arguments_free(struct kw_arguments *arguments)
{
    free(arguments->items);
    kw_buf_free(&arguments->rewritten);
    *arguments = (struct kw_arguments){0};
}

/* Appends RESP to a buffer. `resp` is the reader's protocol version, 2 or 3. */
#pragma once

#include "protocol/buf.h"

#define KW_REPLY_OK KW_STR("+OK\r\n")
#define KW_REPLY_NO_MEMORY KW_STR("-OOM keyweir is out of memory\r\n")

/* A type byte, a number and the end of the line. */
void kw_write_header(struct kw_buf *out, char type, int64_t number);

static inline void kw_write_array(struct kw_buf *out, size_t count)
{
    kw_write_header(out, '*', (int64_t)count);
}

static inline void kw_write_int(struct kw_buf *out, int64_t number)
{
    kw_write_header(out, ':', number);
}

void kw_write_map(struct kw_buf *out, int resp, size_t pairs);
void kw_write_nil(struct kw_buf *out, int resp);
void kw_write_bulk(struct kw_buf *out, struct kw_str bytes);
void kw_write_bulk_int(struct kw_buf *out, int64_t number);
void kw_write_double(struct kw_buf *out, int resp, double number);

static inline void kw_write_word(struct kw_buf *out, const char *text)
{
    kw_write_bulk(out, kw_str_of(text));
}

/* Lines for people, as INFO has them. */
void kw_write_text(struct kw_buf *out, int resp, struct kw_str text);

/* The text starts with the error's code. Control characters become spaces. */
KW_PRINTF(2) void kw_write_error(struct kw_buf *out, const char *format, ...);

void kw_write_command(struct kw_buf *out, const struct kw_str *argv, size_t argc);

/* KW_WRITE_COMMAND(&out, KW_STR("GET"), key) */
#define KW_WRITE_COMMAND(out, ...) kw_write_command(out, KW_STRS(__VA_ARGS__))

/* What was written, or an error reply if memory ran out. */
static inline struct kw_str kw_written(const struct kw_buf *out)
{
    return out->failed ? KW_REPLY_NO_MEMORY : kw_buf_str(out);
}

/* Borrowed byte strings. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

struct kw_str {
    const char *ptr; /* borrowed, no NUL */
    size_t len;
};

#define KW_STR(literal) ((struct kw_str){"" literal, sizeof(literal) - 1})
#define KW_COUNT(array) (sizeof(array) / sizeof((array)[0]))
/* Two arguments: an array of strings, and its length. */
#define KW_STRS(...) \
    (const struct kw_str[]){__VA_ARGS__}, KW_COUNT(((const struct kw_str[]){__VA_ARGS__}))
#define KW_CONTAINER(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))
#define KW_MIN(a, b) ((a) < (b) ? (a) : (b))
#define KW_MAX(a, b) ((a) > (b) ? (a) : (b))
#define KW_LIKELY(condition) __builtin_expect(!!(condition), 1)
#define KW_UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define KW_MUST_CHECK __attribute__((warn_unused_result))
#define KW_PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))
#define KW_UNUSED __attribute__((unused))

static inline struct kw_str kw_str_of(const char *text)
{
    return (struct kw_str){text, strlen(text)};
}

static inline struct kw_str kw_str_skip(struct kw_str text, size_t count)
{
    return (struct kw_str){text.ptr + count, text.len - count};
}

static inline bool kw_str_starts(struct kw_str text, struct kw_str prefix)
{
    return text.len >= prefix.len && (!prefix.len || !memcmp(text.ptr, prefix.ptr, prefix.len));
}

static inline bool kw_str_equal(struct kw_str a, struct kw_str b)
{
    return a.len == b.len && kw_str_starts(a, b);
}

/* Compares with an ASCII keyword in any letter case. */
bool kw_str_is(struct kw_str text, const char *keyword);

bool kw_str_contains(struct kw_str text, struct kw_str part);

/* Reads an integer as strictly as Redis does: no plus sign, spaces or leading zeros. */
KW_MUST_CHECK bool kw_str_to_int(struct kw_str text, int64_t *value);

/* Takes the text before the first separator off the front of *rest, or all of it. */
struct kw_str kw_str_cut(struct kw_str *rest, char separator);

/* RESP2 and RESP3 replies: where one ends, and a view of what it holds. Nothing is copied or
 * allocated, and nesting takes no stack. */
#pragma once

#include "protocol/header.h"

/* How a string starts that keyweir may have stored in a form of its own. */
#define KW_STRING_MARK "\377KWZ"

/* The place inside a reply that is arriving. Zeroed between replies. */
struct kw_scanner {
    uint64_t values; /* still to come, at any depth */
    uint64_t bytes;  /* of the string in hand */
    /* One more than the outermost elements that follow the latest one with elements of its own. */
    uint64_t outer;
};

enum kw_scan_status {
    KW_SCAN_DONE,
    KW_SCAN_MORE,
    KW_SCAN_BAD,
    KW_SCAN_MARKED
};

enum kw_scan_status kw_scan_any(struct kw_scanner *scanner, const char **at, const char *end,
                                bool to_mark);

/* As kw_scan. With `to_mark` it also stops before a string that starts with KW_STRING_MARK, and
 * leaves a string's header untaken until that is known. */
static inline enum kw_scan_status kw_scan_until(struct kw_scanner *scanner, const char **at,
                                                const char *end, bool to_mark)
{
    const char *next = *at;
    int64_t len;
    if (KW_LIKELY(!(scanner->values | scanner->bytes) && end - next >= 5)) {
        if (!memcmp(next, "+OK\r\n", 5) || !memcmp(next, "$-1\r\n", 5)) {
            *at = next + 5;
            return KW_SCAN_DONE;
        }
        if (*next == '$' && kw_header_read(&next, end, &len) == KW_HEADER_OK && len >= 0 &&
            len <= end - next - 2 && KW_LIKELY(!to_mark || *next != KW_STRING_MARK[0])) {
            *at = next + len + 2;
            return KW_SCAN_DONE;
        }
        next = *at;
    }
    const char *moved = next;
    enum kw_scan_status status = kw_scan_any(scanner, &moved, end, to_mark);
    *at = moved;
    return status;
}

/* Moves *at to the end of one reply, or as far as it can: an unfinished line is left untaken. */
static inline enum kw_scan_status kw_scan(struct kw_scanner *scanner, const char **at,
                                          const char *end)
{
    return kw_scan_until(scanner, at, end, false);
}

/* How many elements of the outermost array follow the one that the next value is, or is in. */
static inline uint64_t kw_scanner_elements_after(struct kw_scanner scanner)
{
    return KW_MIN(scanner.outer, scanner.values) - 1;
}

struct kw_value {
    char type;           /* its RESP type byte; '_' for every nil, and 0 if there is no value */
    int64_t number;      /* an integer, or the count of `items` (twice a map's pairs) */
    struct kw_str text;  /* of a string, status, error or number; a verbatim one loses "txt:" */
    struct kw_str items; /* of an aggregate, for kw_value_next */
    struct kw_str raw;   /* the whole value */
};

/* Takes one whole value off the front of *rest. Attributes are passed over. */
struct kw_value kw_value_next(struct kw_str *rest);

/* The last of the values that are end to end. */
struct kw_value kw_value_last(struct kw_str values);

/* Views a reply without walking it: `raw` and `items` reach to the end of `reply`. */
struct kw_value kw_value_of(struct kw_str reply);

/* The value after `name` in a map, or in a flat array of pairs. */
struct kw_value kw_value_field(struct kw_value map, const char *name);

static inline bool kw_reply_is_error(struct kw_str reply)
{
    return reply.ptr && reply.len && (reply.ptr[0] == '-' || reply.ptr[0] == '!');
}

/* Whether the reply is an error whose first word is `code`. */
bool kw_reply_has_code(struct kw_str reply, const char *code);

static inline bool kw_reply_is_unknown_command(struct kw_str reply)
{
    return kw_str_starts(reply, KW_STR("-ERR unknown command"));
}

/* The first error among replies that are end to end, or nothing. */
struct kw_str kw_first_error(struct kw_str replies);

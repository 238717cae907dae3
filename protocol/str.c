#include "protocol/str.h"

#include <strings.h>

bool kw_str_is(struct kw_str text, const char *keyword)
{
    return text.len == strlen(keyword) && (!text.len || !strncasecmp(text.ptr, keyword, text.len));
}

bool kw_str_contains(struct kw_str text, struct kw_str part)
{
    return text.len && memmem(text.ptr, text.len, part.ptr, part.len);
}

bool kw_str_to_int(struct kw_str text, int64_t *value)
{
    bool negative = text.len && text.ptr[0] == '-';
    size_t at = negative;
    if (at == text.len || (text.ptr[at] == '0' && text.len > 1))
        return false;
    int64_t sum = 0;
    for (; at < text.len; at++) {
        int digit = text.ptr[at] - '0';
        if (digit < 0 || digit > 9 || __builtin_mul_overflow(sum, 10, &sum) ||
            __builtin_add_overflow(sum, negative ? -digit : digit, &sum))
            return false;
    }
    *value = sum;
    return true;
}

struct kw_str kw_str_cut(struct kw_str *rest, char separator)
{
    struct kw_str head = *rest;
    const char *found = head.len ? memchr(head.ptr, separator, head.len) : NULL;
    if (found)
        head.len = (size_t)(found - head.ptr);
    if (rest->len)
        *rest = kw_str_skip(*rest, head.len + (found != NULL));
    return head;
}

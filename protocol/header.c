#include "protocol/header.h"

enum {
    LONGEST_NUMBER = 20
};

enum kw_header_status kw_header_read_any(const char **at, const char *end, int64_t *value)
{
    const char *digits = *at + 1, *stop = digits;
    while (stop < end && *stop != '\r')
        if (++stop - digits > LONGEST_NUMBER)
            return KW_HEADER_BAD;
    if (end - stop < 2)
        return KW_HEADER_MORE;
    if (stop[1] != '\n' || !kw_str_to_int((struct kw_str){digits, (size_t)(stop - digits)}, value))
        return KW_HEADER_BAD;
    *at = stop + 2;
    return KW_HEADER_OK;
}

#include "policy/rules/glob.h"

/* Reads the class whose first member is at *at, as Redis does: an unclosed one runs to the end of
 * the pattern, a range may be backwards, and its ends compare as plain chars. */
static bool class_has(struct kw_str pattern, size_t *at, char byte)
{
    const char *p = pattern.ptr;
    size_t i = *at;
    bool negated = i < pattern.len && p[i] == '^';
    bool found = false;
    for (i += negated; i < pattern.len && p[i] != ']'; i++) {
        if (p[i] == '\\' && i + 1 < pattern.len) {
            found |= p[++i] == byte;
        } else if (i + 2 < pattern.len && p[i + 1] == '-') {
            found |= byte >= KW_MIN(p[i], p[i + 2]) && byte <= KW_MAX(p[i], p[i + 2]);
            i += 2;
        } else {
            found |= p[i] == byte;
        }
    }
    *at = KW_MIN(i + 1, pattern.len);
    return found != negated;
}

/* Steps over the token at *at, which is not a star. */
static inline bool token_takes(struct kw_str pattern, size_t *at, char byte)
{
    char token = pattern.ptr[(*at)++];
    if (token == '[')
        return class_has(pattern, at, byte);
    if (token == '\\' && *at < pattern.len)
        return pattern.ptr[(*at)++] == byte;
    return token == '?' || token == byte;
}

/* Only the latest star ever needs to take more text: whatever an earlier one could take, it can. */
bool kw_glob_match(struct kw_str pattern, struct kw_str text)
{
    if (!text.len) /* KEYS gives the empty key to a lone star, and to no longer run of them */
        return !pattern.len || kw_str_equal(pattern, KW_STR("*"));
    size_t at = 0;
    size_t after_star = 0;
    size_t star_end = 0;
    for (size_t i = 0; i < text.len;) {
        if (at < pattern.len && pattern.ptr[at] == '*') {
            if (++at == pattern.len)
                return true;
            after_star = at;
            star_end = i;
        } else if (at < pattern.len && token_takes(pattern, &at, text.ptr[i])) {
            i++;
        } else if (after_star) {
            at = after_star;
            i = ++star_end;
        } else {
            return false;
        }
    }
    while (at < pattern.len && pattern.ptr[at] == '*')
        at++;
    return at == pattern.len;
}

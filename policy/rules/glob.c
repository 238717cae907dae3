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

/* The first place, from `from` on, where a token that starts with this byte could match. */
static inline size_t next_chance(char token, struct kw_str text, size_t from)
{
    if (token == '?' || token == '[' || token == '\\')
        return from;
    const char *found = memchr(text.ptr + from, token, text.len - from);
    return found ? (size_t)(found - text.ptr) : text.len;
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
            i = star_end = next_chance(pattern.ptr[at], text, star_end + 1);
        } else {
            return false;
        }
    }
    while (at < pattern.len && pattern.ptr[at] == '*')
        at++;
    return at == pattern.len;
}

int kw_glob_take(struct kw_str *pattern)
{
    size_t len = 0;
    char first = pattern->ptr[0];
    token_takes(*pattern, &len, 0);
    int byte = (unsigned char)pattern->ptr[len - 1];
    *pattern = kw_str_skip(*pattern, len);
    return first == '*' || first == '?' || first == '[' ? -1 : byte;
}

/* Compares the first tokens of two patterns, of which the wide one is not a star. */
static bool token_covers(struct kw_str wide, struct kw_str narrow)
{
    struct kw_str rest = narrow;
    int literal = kw_glob_take(&rest);
    if (literal >= 0)
        return token_takes(wide, &(size_t){0}, (char)literal);
    for (int byte = 0; byte <= UINT8_MAX; byte++) {
        if (token_takes(narrow, &(size_t){0}, (char)byte) &&
            !token_takes(wide, &(size_t){0}, (char)byte))
            return false;
    }
    return narrow.ptr[0] != '*';
}

/* The walk of kw_glob_match, with the tokens of `narrow` as the text. */
bool kw_glob_covers(struct kw_str wide, struct kw_str narrow)
{
    struct kw_str after_star = {0};
    struct kw_str star_end = {0};
    for (;;) {
        if (wide.len && wide.ptr[0] == '*') {
            after_star = wide = kw_str_skip(wide, 1);
            star_end = narrow;
        } else if (!narrow.len) {
            return !wide.len;
        } else if (wide.len && token_covers(wide, narrow)) {
            kw_glob_take(&wide);
            kw_glob_take(&narrow);
        } else if (after_star.ptr) {
            kw_glob_take(&star_end);
            wide = after_star;
            narrow = star_end;
        } else {
            return false;
        }
    }
}

void kw_glob_sample(struct kw_str pattern, struct kw_buf *text)
{
    while (pattern.len) {
        struct kw_str token = pattern;
        int byte = kw_glob_take(&pattern);
        for (int guess = 0; byte < 0; guess++) {
            if (token.ptr[0] == '*' || guess == UINT8_MAX ||
                token_takes(token, &(size_t){0}, (char)guess))
                byte = guess;
        }
        kw_buf_add(text, (struct kw_str){&(char){(char)byte}, 1});
    }
}

#include "policy/cure/pattern.h"

#include "protocol/hash.h"

#include <ctype.h>
#include <stdlib.h>

enum {
    LONGEST_KEY = 256, /* the rest of a longer one counts as an id */
    LONGEST_WORD = 24,
    LEAST_SIBLINGS = 4,
    MOST_SEGMENTS = 8
};

/* A key is segments, and a segment is words. */
static const char segment_ends[] = ":/|{}#=,; ";
static const char word_ends[] = "-_.";

static size_t span_until(struct kw_str text, const char *ends)
{
    size_t len = 0;
    while (len < text.len && !(text.ptr[len] && strchr(ends, text.ptr[len])))
        len++;
    return len;
}

static size_t span_of(struct kw_str text, int (*accepts)(int))
{
    size_t len = 0;
    while (len < text.len && accepts((unsigned char)text.ptr[len]))
        len++;
    return len;
}

static int is_no_digit(int byte)
{
    return !isdigit(byte);
}

static int is_text(int byte)
{
    return byte > ' ' && byte != '@' && byte != 0x7f;
}

/* Where the id in a word starts, or the word's length if it has none. */
static size_t id_start(struct kw_str word)
{
    size_t letters = span_of(word, is_no_digit);
    bool hex = span_of(word, isxdigit) == word.len;
    if (word.len > LONGEST_WORD || (hex && word.len >= (letters < word.len ? 4U : 8U)))
        return 0;
    if (letters == word.len)
        return word.len;
    if (letters + span_of(kw_str_skip(word, letters), isdigit) == word.len)
        return word.len == 2 && letters ? word.len : letters; /* v2 and s3 are names */
    return word.len <= 4 && letters ? word.len : 0;           /* and so is i18n */
}

static void add_literal(struct kw_buf *out, struct kw_str text)
{
    for (size_t i = 0; i < text.len; i++) {
        if (strchr("*?[]\\", text.ptr[i]))
            kw_buf_add(out, KW_STR("\\"));
        kw_buf_add(out, (struct kw_str){text.ptr + i, 1});
    }
}

/* One star stands for everything from the segment's first id to its last. */
static void add_segment(struct kw_buf *out, struct kw_str segment)
{
    size_t from = segment.len;
    size_t to = 0;
    for (size_t at = 0; at < segment.len;) {
        struct kw_str word = {segment.ptr + at, span_until(kw_str_skip(segment, at), word_ends)};
        size_t start = id_start(word);
        if (start < word.len) {
            from = KW_MIN(from, at + start);
            to = at + word.len;
        }
        at += word.len + 1;
    }
    if (span_of(segment, is_text) < segment.len) {
        from = 0;
        to = segment.len;
    }
    add_literal(out, (struct kw_str){segment.ptr, from});
    if (to) {
        kw_buf_add(out, KW_STR("*"));
        add_literal(out, kw_str_skip(segment, to));
    }
}

void kw_pattern_add(struct kw_buf *out, struct kw_str key)
{
    for (size_t at = 0; at < key.len; at++) {
        struct kw_str segment = {key.ptr + at, span_until(kw_str_skip(key, at), segment_ends)};
        at += segment.len;
        if (at > LONGEST_KEY) {
            kw_buf_add(out, KW_STR("*"));
            return;
        }
        add_segment(out, segment);
        kw_buf_add(out, (struct kw_str){key.ptr + at, at < key.len});
    }
}

/* Adds the glob with a star for one segment, or nothing if it has no such segment. */
static void add_widened(struct kw_buf *out, struct kw_str glob, unsigned segment)
{
    size_t at = 0;
    for (; segment && at <= glob.len; segment--)
        at += span_until(kw_str_skip(glob, at), segment_ends) + 1;
    size_t len = at < glob.len ? span_until(kw_str_skip(glob, at), segment_ends) : 0;
    if (!len)
        return;
    kw_buf_add(out, (struct kw_str){glob.ptr, at});
    kw_buf_add(out, KW_STR("*"));
    kw_buf_add(out, kw_str_skip(glob, at + len));
}

struct kind {
    size_t first, members;
    UT_hash_handle hh;
};

/* For each text, finds the first one equal to it. That one's `members` counts them. */
static bool find_kinds(struct kind *kinds, const struct kw_buf *texts, size_t count)
{
    struct kind *table = NULL;
    bool whole = true;
    for (size_t i = 0; i < count && whole; i++) {
        struct kw_str text = kw_buf_str(&texts[i]);
        struct kind *kind;
        HASH_FIND(hh, table, text.ptr, text.len, kind);
        if (!kind) {
            kind = &kinds[i];
            kind->members = 0;
            HASH_ADD_KEYPTR(hh, table, text.ptr, text.len, kind);
        }
        whole = kind->hh.tbl && !texts[i].failed;
        kind->members++;
        kinds[i].first = (size_t)(kind - kinds);
    }
    HASH_CLEAR(hh, table);
    return whole;
}

/* Keeps one of each glob. */
static bool drop_repeats(struct kw_patterns *patterns, size_t keys, struct kind *kinds)
{
    if (!find_kinds(kinds, patterns->globs, patterns->count))
        return false;
    size_t kept = 0;
    for (size_t i = 0; i < patterns->count; i++) {
        if (kinds[i].first == i) {
            kinds[i].first = kept;
            patterns->globs[kept++] = patterns->globs[i];
        } else {
            kinds[i].first = kinds[kinds[i].first].first;
            kw_buf_free(&patterns->globs[i]);
        }
    }
    patterns->count = kept;
    for (size_t i = 0; i < keys; i++)
        patterns->of[i] = kinds[patterns->of[i]].first;
    return true;
}

static bool widen_siblings(struct kw_patterns *patterns, unsigned segment, struct kind *kinds)
{
    struct kw_buf *wider = calloc(patterns->count + 1, sizeof *wider);
    if (!wider)
        return false;
    for (size_t i = 0; i < patterns->count; i++)
        add_widened(&wider[i], kw_buf_str(&patterns->globs[i]), segment);
    bool whole = find_kinds(kinds, wider, patterns->count);
    for (size_t i = 0; i < patterns->count; i++) {
        if (whole && kw_buf_len(&wider[i]) && kinds[kinds[i].first].members >= LEAST_SIBLINGS) {
            kw_buf_free(&patterns->globs[i]);
            patterns->globs[i] = wider[i];
        } else {
            kw_buf_free(&wider[i]);
        }
    }
    free(wider);
    return whole;
}

bool kw_patterns_group(struct kw_patterns *patterns, const struct kw_str *keys, size_t count)
{
    *patterns = (struct kw_patterns){.globs = calloc(count + 1, sizeof *patterns->globs),
                                     .of = calloc(count + 1, sizeof *patterns->of)};
    struct kind *kinds = calloc(count + 1, sizeof *kinds);
    bool whole = patterns->globs && patterns->of && kinds;
    for (; whole && patterns->count < count; patterns->count++) {
        kw_pattern_add(&patterns->globs[patterns->count], keys[patterns->count]);
        patterns->of[patterns->count] = patterns->count;
    }
    whole = whole && drop_repeats(patterns, count, kinds);
    for (unsigned segment = 1; whole && segment < MOST_SEGMENTS; segment++)
        whole = widen_siblings(patterns, segment, kinds) && drop_repeats(patterns, count, kinds);
    free(kinds);
    return whole;
}

void kw_patterns_free(struct kw_patterns *patterns)
{
    for (size_t i = 0; i < patterns->count; i++)
        kw_buf_free(&patterns->globs[i]);
    free(patterns->globs);
    free(patterns->of);
    *patterns = (struct kw_patterns){0};
}

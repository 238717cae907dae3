#include "policy/compress/pattern.h"

#include "protocol/hash.h"

#include <stdlib.h>

enum {
    LONGEST_KEY = 256, /* the rest of a longer one counts as an id */
    LONGEST_WORD = 24,
    LEAST_SIBLINGS = 4,
    MOST_SEGMENTS = 8
};

/* A key is segments, and a segment is words. */
enum {
    ENDS_SEGMENT = 1 << 0,
    ENDS_WORD = 1 << 1,
    DIGIT = 1 << 2,
    HEX = 1 << 3,
    NO_TEXT = 1 << 4,
    WILD = 1 << 5 /* in a glob */
};

/* clang-format off */
static const uint8_t classes[256] = {
    [':'] = ENDS_SEGMENT, ['/'] = ENDS_SEGMENT, ['|'] = ENDS_SEGMENT, ['{'] = ENDS_SEGMENT,
    ['}'] = ENDS_SEGMENT, ['#'] = ENDS_SEGMENT, ['='] = ENDS_SEGMENT, [','] = ENDS_SEGMENT,
    [';'] = ENDS_SEGMENT, [' '] = ENDS_SEGMENT,
    ['-'] = ENDS_WORD, ['_'] = ENDS_WORD, ['.'] = ENDS_WORD,
    ['0' ... '9'] = DIGIT | HEX, ['a' ... 'f'] = HEX, ['A' ... 'F'] = HEX,
    [0 ... ' ' - 1] = NO_TEXT, ['@'] = NO_TEXT, [0x7f] = NO_TEXT,
    ['*'] = WILD, ['?'] = WILD, ['['] = WILD, [']'] = WILD, ['\\'] = WILD,
};
/* clang-format on */

static unsigned class_of(char byte)
{
    return classes[(unsigned char)byte];
}

static size_t span_until(struct kw_str text, unsigned ends)
{
    size_t len = 0;
    while (len < text.len && !(class_of(text.ptr[len]) & ends))
        len++;
    return len;
}

struct word {
    size_t len, letters;    /* those before the first digit */
    unsigned any, all, end; /* classes: of any byte, of all, and of all after the letters */
};

static struct word word_at(struct kw_str text)
{
    struct word word = {.all = HEX, .end = DIGIT};
    unsigned class;
    for (; word.len < text.len &&
           !((class = class_of(text.ptr[word.len])) & (ENDS_SEGMENT | ENDS_WORD | DIGIT));
         word.len++) {
        word.any |= class;
        word.all &= class;
    }
    for (word.letters = word.len; word.len < text.len && !((class = class_of(text.ptr[word.len])) &
                                                           (ENDS_SEGMENT | ENDS_WORD));
         word.len++) {
        word.any |= class;
        word.end &= class;
        word.all &= class;
    }
    return word;
}

/* Where the id in a word starts, or the word's length if it has none. */
static size_t id_start(struct word word)
{
    if (word.len > LONGEST_WORD || (word.all & HEX && word.len >= (word.any & DIGIT ? 4U : 8U)))
        return 0;
    if (!(word.any & DIGIT))
        return word.len;
    if (word.end & DIGIT)
        return word.len == 2 && word.letters ? word.len : word.letters; /* v2 and s3 are names */
    return word.len <= 4 && word.letters ? word.len : 0;                /* and so is i18n */
}

/* One star stands for everything from the segment's first id to its last. */
struct segment {
    size_t len, from, to; /* `to` is 0 if it has no id */
};

static struct segment segment_at(struct kw_str text)
{
    struct segment segment = {.from = SIZE_MAX};
    unsigned any = 0;
    for (;; segment.len++) {
        struct word word = word_at(kw_str_skip(text, segment.len));
        size_t start = id_start(word);
        if (start < word.len) {
            segment.from = KW_MIN(segment.from, segment.len + start);
            segment.to = segment.len + word.len;
        }
        any |= word.any;
        segment.len += word.len;
        if (segment.len == text.len || class_of(text.ptr[segment.len]) & ENDS_SEGMENT)
            break;
    }
    return any & NO_TEXT ? (struct segment){segment.len, 0, segment.len} : segment;
}

static char *put_literal(char *to, const char *from, const char *end)
{
    for (; from < end; *to++ = *from++)
        if (class_of(*from) & WILD)
            *to++ = '\\';
    return to;
}

void kw_pattern_add(struct kw_buf *out, struct kw_str key)
{
    char *start = kw_buf_reserve(out, 2 * KW_MIN(key.len, (size_t)LONGEST_KEY) + 2), *to = start;
    for (size_t at = 0; start && at < key.len; at++) {
        const char *text = key.ptr + at;
        struct segment segment = segment_at(kw_str_skip(key, at));
        if ((at += segment.len) > LONGEST_KEY) {
            *to++ = '*';
            break;
        }
        if (segment.to) {
            to = put_literal(to, text, text + segment.from);
            *to++ = '*';
        }
        to = put_literal(to, text + segment.to, key.ptr + at + (at < key.len));
    }
    out->tail += (size_t)(to - start);
}

/* Adds the glob with a star for one segment, or nothing if it has no such segment. */
static void add_widened(struct kw_buf *out, struct kw_str glob, unsigned segment)
{
    size_t at = 0;
    for (; segment && at <= glob.len; segment--)
        at += span_until(kw_str_skip(glob, at), ENDS_SEGMENT) + 1;
    size_t len = at < glob.len ? span_until(kw_str_skip(glob, at), ENDS_SEGMENT) : 0;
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

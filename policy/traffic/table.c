#include "policy/traffic/table.h"

#include "policy/compress/pattern.h"
#include "policy/rules/glob.h"

#include <stdlib.h>

enum {
    MINOR_SHARE = 32,    /* a minor row has less than one in so many commands */
    FEW_MINOR_ROWS = 24, /* which are not worth folding */
    LEAST_OF_A_PREFIX = 8,
    FOLD_EVERY_MS = 2000 /* while keys have nothing in common */
};

#define EVERYTHING KW_STR("*")
#define NO_EXAMPLE ((struct kw_str){0})

void kw_figures_merge(struct kw_figures *into, const struct kw_figures *from)
{
    into->commands += from->commands;
    into->writes += from->writes;
    into->expiring += from->expiring;
    into->lasting += from->lasting;
    into->request_bytes += from->request_bytes;
    into->largest_reply = KW_MAX(into->largest_reply, from->largest_reply);
    kw_histogram_merge(&into->sizes, &from->sizes);
    for (int i = 0; i < KW_LIMIT_COUNT; i++) {
        into->limits[i].largest = KW_MAX(into->limits[i].largest, from->limits[i].largest);
        into->limits[i].refused += from->limits[i].refused;
        into->limits[i].observed += from->limits[i].observed;
    }
}

uint64_t kw_figures_largest(const struct kw_figures *figures)
{
    const struct kw_limit_figures *limits = figures->limits;
    return KW_MAX(limits[KW_LIMIT_max_value].largest,
                  KW_MAX(limits[KW_LIMIT_max_item].largest, limits[KW_LIMIT_max_message].largest));
}

static struct kw_traffic_row *find(const struct kw_traffic *traffic, struct kw_str pattern)
{
    struct kw_traffic_row *row;
    HASH_FIND(hh, traffic->rows, pattern.ptr, pattern.len, row);
    return row;
}

static struct kw_traffic_row *find_wide(const struct kw_traffic *traffic, struct kw_str key)
{
    for (unsigned i = 0; i < traffic->wide_count; i++)
        if (kw_glob_match(traffic->wide[i]->pattern, key))
            return traffic->wide[i];
    return NULL;
}

static struct kw_traffic_row *insert(struct kw_traffic *traffic, struct kw_str pattern,
                                     struct kw_str example)
{
    struct kw_traffic_row *row = calloc(1, sizeof *row + pattern.len + example.len);
    if (!row)
        return NULL;
    row->pattern = (struct kw_str){memcpy(row->bytes, pattern.ptr, pattern.len), pattern.len};
    if (example.ptr)
        row->example = (struct kw_str){memcpy(row->bytes + pattern.len, example.ptr, example.len),
                                       example.len};
    HASH_ADD_KEYPTR(hh, traffic->rows, row->pattern.ptr, row->pattern.len, row);
    if (row->hh.tbl)
        return row;
    free(row);
    return NULL;
}

/* A wide row takes the new patterns that it matches. `*` must not, or there would be none. */
static struct kw_traffic_row *wide_row(struct kw_traffic *traffic, struct kw_str pattern)
{
    struct kw_traffic_row *row = find(traffic, pattern);
    if (row && !row->example.ptr)
        return row;
    if (!row && !(row = insert(traffic, pattern, NO_EXAMPLE)))
        return NULL;
    row->example = NO_EXAMPLE;
    if (traffic->wide_count < KW_MOST_WIDE_PATTERNS && !kw_str_equal(pattern, EVERYTHING))
        traffic->wide[traffic->wide_count++] = row;
    return row;
}

static void move(struct kw_traffic *traffic, struct kw_traffic_row *row, struct kw_traffic_row *to)
{
    if (!to || to == row)
        return;
    kw_figures_merge(&to->figures, &row->figures);
    HASH_DEL(traffic->rows, row);
    free(row);
}

/* A collection's size is noted only once it is past a limit. */
static bool is_harmless(const struct kw_figures *figures)
{
    uint64_t breaches = figures->limits[KW_LIMIT_max_elements].largest;
    for (int i = 0; i < KW_LIMIT_COUNT; i++)
        breaches |= figures->limits[i].refused | figures->limits[i].observed;
    return !breaches && kw_figures_largest(figures) <= KW_OUTSIZED_BYTES;
}

static size_t list_minor(const struct kw_traffic *traffic, struct kw_traffic_row **minor)
{
    uint64_t total = 0;
    size_t count = 0;
    for (struct kw_traffic_row *row = traffic->rows; row; row = row->hh.next)
        total += row->figures.commands;
    for (struct kw_traffic_row *row = traffic->rows; row; row = row->hh.next)
        if (row->example.ptr && row->figures.commands <= total / MINOR_SHARE)
            minor[count++] = row;
    return count;
}

/* A row that another was moved into has become wide, and stays. */
static void widen(struct kw_traffic *traffic, struct kw_traffic_row *row, struct kw_str pattern)
{
    if (row->example.ptr && !kw_str_equal(row->pattern, pattern))
        move(traffic, row, wide_row(traffic, pattern));
}

static void fold_names(struct kw_traffic *traffic, struct kw_traffic_row **minor, size_t count)
{
    struct kw_str *keys = calloc(count, sizeof *keys);
    struct kw_patterns groups = {0};
    for (size_t i = 0; keys && i < count; i++)
        keys[i] = minor[i]->example;
    if (keys && kw_patterns_group(&groups, keys, count))
        for (size_t i = 0; i < count; i++)
            widen(traffic, minor[i], kw_buf_str(&groups.globs[groups.of[i]]));
    kw_patterns_free(&groups);
    free(keys);
}

/* Up to and with the first colon, or empty. */
static struct kw_str prefix_of(const struct kw_traffic_row *row)
{
    const char *colon = memchr(row->pattern.ptr, ':', row->pattern.len);
    return (struct kw_str){row->pattern.ptr, colon ? (size_t)(colon + 1 - row->pattern.ptr) : 0};
}

static int by_prefix(const void *first, const void *second)
{
    struct kw_str a = prefix_of(*(struct kw_traffic_row *const *)first);
    struct kw_str b = prefix_of(*(struct kw_traffic_row *const *)second);
    return a.len == b.len ? memcmp(a.ptr, b.ptr, a.len) : (int)a.len - (int)b.len;
}

static void fold_prefixes(struct kw_traffic *traffic, struct kw_traffic_row **minor, size_t count)
{
    qsort(minor, count, sizeof *minor, by_prefix);
    for (size_t from = 0, to = 0; from < count; from = to) {
        while (to < count && !by_prefix(&minor[from], &minor[to]))
            to++;
        KW_SCOPED_BUF(wider);
        kw_buf_add(&wider, prefix_of(minor[from]));
        kw_buf_add(&wider, EVERYTHING);
        bool common = kw_buf_len(&wider) > 1 && to - from >= LEAST_OF_A_PREFIX;
        for (size_t i = from; common && !wider.failed && i < to; i++)
            widen(traffic, minor[i], kw_buf_str(&wider));
    }
}

/* Rows with large values or breaches are what the report is for, so they go last. */
static void fold_harmless(struct kw_traffic *traffic, struct kw_traffic_row **minor, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (is_harmless(&minor[i]->figures))
            widen(traffic, minor[i], EVERYTHING);
}

static void fold_rest(struct kw_traffic *traffic, struct kw_traffic_row **minor, size_t count)
{
    for (size_t i = 0; i < count; i++)
        widen(traffic, minor[i], EVERYTHING);
}

/* Returns whether the keys had enough in common. */
static bool fold(struct kw_traffic *traffic)
{
    static void (*const steps[])(struct kw_traffic *, struct kw_traffic_row **,
                                 size_t) = {fold_names, fold_prefixes, fold_harmless, fold_rest};
    struct kw_traffic_row **minor = calloc(HASH_COUNT(traffic->rows) + 1, sizeof *minor);
    size_t step = 0;
    traffic->last_row = NULL;
    while (minor && step < KW_COUNT(steps) &&
           (!step || HASH_COUNT(traffic->rows) > KW_MOST_PATTERNS / 2)) {
        size_t count = list_minor(traffic, minor);
        if (count > FEW_MINOR_ROWS)
            steps[step](traffic, minor, count);
        step++;
    }
    free(minor);
    return step == 1;
}

static struct kw_traffic_row *new_row(struct kw_traffic *traffic, struct kw_str pattern,
                                      struct kw_str key, uint64_t now_ms)
{
    struct kw_traffic_row *row = NULL;
    if (HASH_COUNT(traffic->rows) >= KW_MOST_PATTERNS && now_ms >= traffic->next_fold_ms) {
        traffic->next_fold_ms = fold(traffic) ? 0 : now_ms + FOLD_EVERY_MS;
        if ((row = find(traffic, pattern)) || (row = find_wide(traffic, key)))
            return row;
    }
    return HASH_COUNT(traffic->rows) < KW_MOST_PATTERNS ? insert(traffic, pattern, key)
                                                        : wide_row(traffic, EVERYTHING);
}

struct kw_figures *kw_traffic_of_key(struct kw_traffic *traffic, struct kw_str key, uint64_t now_ms)
{
    key.len = KW_MIN(key.len, (size_t)KW_PATTERN_KEY_BYTES);
    if (traffic->last_row &&
        kw_str_equal(key, (struct kw_str){traffic->last_key, traffic->last_key_len}))
        return &traffic->last_row->figures;
    kw_buf_clear(&traffic->scratch);
    kw_pattern_add(&traffic->scratch, key);
    struct kw_str pattern = kw_buf_str(&traffic->scratch);
    struct kw_traffic_row *row = find(traffic, pattern);
    if (traffic->scratch.failed || !key.len)
        row = wide_row(traffic, EVERYTHING);
    else if (!row && !(row = find_wide(traffic, key)))
        row = new_row(traffic, pattern, key, now_ms);
    traffic->last_row = key.len ? row : NULL;
    traffic->last_key_len = key.len;
    if (key.len)
        memcpy(traffic->last_key, key.ptr, key.len);
    return row ? &row->figures : NULL;
}

bool kw_traffic_add(struct kw_traffic *traffic, struct kw_str pattern, struct kw_str example,
                    const struct kw_figures *figures)
{
    struct kw_traffic_row *row = example.ptr ? find(traffic, pattern) : wide_row(traffic, pattern);
    if (!row && !(row = insert(traffic, pattern, example)))
        return false;
    kw_figures_merge(&row->figures, figures);
    return true;
}

static int busiest_first(const struct kw_traffic_row *a, const struct kw_traffic_row *b)
{
    return (a->figures.commands < b->figures.commands) -
           (a->figures.commands > b->figures.commands);
}

void kw_traffic_tidy(struct kw_traffic *traffic)
{
    fold(traffic);
    HASH_SORT(traffic->rows, busiest_first);
}

void kw_traffic_clear(struct kw_traffic *traffic)
{
    KW_HASH_FREE(traffic->rows, free);
    kw_buf_free(&traffic->scratch);
    *traffic = (struct kw_traffic){0};
}

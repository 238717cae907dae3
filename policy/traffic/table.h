/* Traffic by key pattern, in bounded memory. When there are too many patterns, the minor ones are
 * folded into wider ones, and at last into `*`. Nothing that was counted is dropped. */
#pragma once

#include "policy/limits/breach.h"
#include "policy/traffic/histogram.h"
#include "protocol/hash.h"

enum {
    KW_MOST_PATTERNS = 512,
    KW_MOST_WIDE_PATTERNS = 64,
    KW_OUTSIZED_BYTES = 10 * 1024,
    KW_PATTERN_KEY_BYTES = 258 /* no more of a key goes into its pattern */
};

struct kw_limit_figures {
    uint64_t largest; /* in the limit's unit */
    uint64_t refused, observed;
};

struct kw_figures {
    uint64_t commands, writes, request_bytes, largest_reply;
    uint64_t expiring, lasting; /* writes that store something, with an expiry time and without */
    struct kw_histogram sizes;  /* of values, items and messages */
    struct kw_limit_figures limits[KW_LIMIT_COUNT];
};

struct kw_traffic_row {
    struct kw_str pattern;
    struct kw_str example; /* the start of a key; a NULL ptr once the row is a wide one */
    struct kw_figures figures;
    UT_hash_handle hh;
    char bytes[];
};

/* Zero it first. */
struct kw_traffic {
    struct kw_traffic_row *rows;
    struct kw_traffic_row *wide[KW_MOST_WIDE_PATTERNS];
    unsigned wide_count;
    uint64_t next_fold_ms;
    struct kw_buf scratch;

    /* One command asks for its key several times. */
    struct kw_traffic_row *last_row; /* NULL once rows have been folded */
    size_t last_key_len;
    char last_key[KW_PATTERN_KEY_BYTES];
};

void kw_figures_merge(struct kw_figures *into, const struct kw_figures *from);

/* The largest value, item or message, whether it was sent to Redis or not. */
uint64_t kw_figures_largest(const struct kw_figures *figures);

/* Where a key is counted; valid until the next call. NULL if memory has run out. */
struct kw_figures *kw_traffic_of_key(struct kw_traffic *traffic, struct kw_str key,
                                     uint64_t now_ms);

/* Adds a row of another table. The table may grow past its bound until it is folded. Returns false
 * if memory has run out. */
bool kw_traffic_add(struct kw_traffic *traffic, struct kw_str pattern, struct kw_str example,
                    const struct kw_figures *figures);

/* Folds patterns that differ in a name, if there are many, and orders the rows, busiest first. */
void kw_traffic_tidy(struct kw_traffic *traffic);

/* Leaves the table zeroed. */
void kw_traffic_clear(struct kw_traffic *traffic);

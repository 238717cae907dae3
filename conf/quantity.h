/* Numbers with units, as people write them: 10kb, 1.5 MB, 5k, 250ms, 1000/s, 10%. */
#pragma once

#include "protocol/buf.h"

struct kw_unit {
    const char *names; /* separated by '|'; the first is the one printed */
    uint64_t factor;
    bool printed;
};

struct kw_measure {
    const struct kw_unit *units; /* largest first, ending with a NULL name */
    const char *expected;        /* "a size such as 10kb" */
};

extern const struct kw_measure kw_sizes;       /* in bytes */
extern const struct kw_measure kw_counts;      /* of anything */
extern const struct kw_measure kw_durations;   /* in milliseconds */
extern const struct kw_measure kw_rates;       /* a second */
extern const struct kw_measure kw_percentages; /* in millionths of the whole */

/* Returns false after adding the reason to `why`. The value is at most INT64_MAX. */
KW_MUST_CHECK bool kw_quantity_parse(const struct kw_measure *measure, struct kw_str text,
                                     uint64_t least, uint64_t most, uint64_t *value,
                                     struct kw_buf *why);

/* Exact, in the largest unit that divides the value. */
void kw_quantity_print(const struct kw_measure *measure, uint64_t value, struct kw_buf *out);

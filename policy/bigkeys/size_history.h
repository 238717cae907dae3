/* What earlier scans saw of each big key, and where it is heading. docs/big-keys.md describes the
 * stored form. Times are Unix times in milliseconds. */
#pragma once

#include "protocol/buf.h"

#include <jansson.h>

enum {
    KW_SIZE_HISTORY_KEYS = 10000,
    KW_DAY_MS = 86400000
};

struct kw_reading {
    int64_t at, elements, bytes;
};

struct kw_trend {
    int64_t first_seen; /* over a limit; 0 if it never was */
    bool known;         /* there are two readings, so the rest is set */
    double elements_a_day, bytes_a_day;
};

/* The stored history and the next, which forgets the keys that this scan did not see. */
struct kw_size_history {
    json_t *past, *next;
};

/* `stored` may be empty. Returns false for a later version's history, which must be left alone; a
 * damaged one starts afresh. Close it either way. */
bool kw_size_history_open(struct kw_size_history *sizes, struct kw_str stored);

/* Only the first KW_SIZE_HISTORY_KEYS keys are kept for the next scan. */
struct kw_trend kw_size_history_note(struct kw_size_history *sizes, uint32_t db, struct kw_str key,
                                     struct kw_reading reading, bool offends);

void kw_size_history_write(const struct kw_size_history *sizes, struct kw_buf *out);
void kw_size_history_close(struct kw_size_history *sizes);

/* Never below 0. */
int64_t kw_size_after(int64_t size, double a_day, double days);

/* When a size will pass a limit that it has not passed yet; 0 if not within ten years. */
int64_t kw_time_of_passing(int64_t now, int64_t size, double a_day, uint64_t limit);

/* The periods for which keys were hot, to be read after the incident. */
#pragma once

#include "policy/heat/hot_table.h"

enum {
    KW_HISTORY_PERIODS = 256
};

struct kw_hot_period {
    uint64_t first_ms, last_ms; /* Unix time */
    uint64_t judged_ms;         /* on the hot-key table's clock */
    double hits;
    struct kw_heat *peak; /* as it was at its fastest; in no table */
};

/* Zero first. */
struct kw_history {
    uint32_t count;
    struct kw_hot_period periods[KW_HISTORY_PERIODS]; /* the earliest first */
};

/* Call whenever the hot-key table was judged. A key that is hot again within a minute continues its
 * period. When the history is full, small old periods go first, so that noise cannot push out an
 * incident. Returns how many periods began: they are the last ones. */
uint32_t kw_history_record(struct kw_history *history, const struct kw_hot_table *table,
                           uint64_t unix_ms);

void kw_history_clear(struct kw_history *history);

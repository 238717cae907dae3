/* The spells for which keys were hot, to be read after the incident. */
#pragma once

#include "policy/heat/hot_table.h"

enum {
    KW_HISTORY_SPELLS = 256
};

struct kw_spell {
    uint64_t first_ms, last_ms; /* Unix time */
    uint64_t judged_ms;         /* on the board's clock */
    double hits;
    struct kw_heat *peak; /* as it was at its fastest; in no table */
};

/* Zero first. */
struct kw_history {
    uint32_t count;
    struct kw_spell spells[KW_HISTORY_SPELLS]; /* the earliest first */
};

/* Call whenever the board was judged. A key that is hot again within a minute continues its spell.
 * When the history is full, small old spells go first, so that noise cannot push out an incident.
 * Returns how many spells began: they are the last ones. */
uint32_t kw_history_record(struct kw_history *history, const struct kw_hot_table *board,
                           uint64_t unix_ms);

void kw_history_clear(struct kw_history *history);

/* A sum over the recent past, kept in a ring of equal time slots. */
#pragma once

#include <stdint.h>

enum {
    KW_HEAT_TICK_MS = 50, /* how often counts are merged, and the shortest slot */
    KW_WINDOW_SLOTS = 32
};

struct kw_window {
    uint64_t slot_ms;
    uint64_t newest; /* the latest slot, counted from time 0 */
    double slots[KW_WINDOW_SLOTS];
};

/* An empty window that can sum up to `span_ms`, also a little behind its latest addition. */
struct kw_window kw_window_make(uint64_t span_ms);

/* Spreads `amount` evenly between two times. What is too old for the ring is dropped. */
void kw_window_add(struct kw_window *window, uint64_t from_ms, uint64_t to_ms, double amount);

/* What was added for the `span_ms` before `until_ms`. */
double kw_window_sum(const struct kw_window *window, uint64_t until_ms, uint64_t span_ms);

#include "policy/heat/window.h"

#include "protocol/str.h"

enum {
    SLOTS_A_SPAN = 20
};

struct kw_window kw_window_make(uint64_t span_ms)
{
    return (struct kw_window){.slot_ms = KW_MAX(span_ms / SLOTS_A_SPAN, KW_HEAT_TICK_MS)};
}

static uint64_t oldest_slot(const struct kw_window *window)
{
    return window->newest - KW_MIN(window->newest, KW_WINDOW_SLOTS - 1);
}

static void advance(struct kw_window *window, uint64_t slot)
{
    uint64_t previous = window->newest;
    window->newest = KW_MAX(previous, slot);
    for (uint64_t i = KW_MAX(previous + 1, oldest_slot(window)); i <= slot; i++)
        window->slots[i % KW_WINDOW_SLOTS] = 0;
}

void kw_window_add(struct kw_window *window, uint64_t from_ms, uint64_t to_ms, double amount)
{
    to_ms = KW_MAX(to_ms, from_ms + 1);
    uint64_t width = window->slot_ms;
    uint64_t last = (to_ms - 1) / width;
    advance(window, last);
    for (uint64_t i = KW_MAX(from_ms / width, oldest_slot(window)); i <= last; i++) {
        uint64_t overlap = KW_MIN(to_ms, (i + 1) * width) - KW_MAX(from_ms, i * width);
        window->slots[i % KW_WINDOW_SLOTS] += amount * (double)overlap / (double)(to_ms - from_ms);
    }
}

double kw_window_sum(const struct kw_window *window, uint64_t until_ms, uint64_t span_ms)
{
    uint64_t width = window->slot_ms;
    uint64_t from_ms = until_ms - KW_MIN(until_ms, span_ms);
    uint64_t first = from_ms / width;
    double sum = 0, part = 1 - (double)(from_ms % width) / (double)width;
    for (uint64_t i = KW_MAX(first, oldest_slot(window));
         i <= window->newest && i * width < until_ms; i++)
        sum += window->slots[i % KW_WINDOW_SLOTS] * (i == first ? part : 1);
    return sum;
}

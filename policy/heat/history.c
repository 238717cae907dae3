#include "policy/heat/history.h"

#include <stdlib.h>

enum {
    SAME_PERIOD_MS = 60000,
    MOST_NEW_A_TICK = 16
};

#define HOUR_MS 3600e3

static struct kw_hot_period *open_period(struct kw_history *history, uint64_t id,
                                         uint64_t judged_ms)
{
    for (uint32_t i = history->count; i-- > 0;) {
        struct kw_hot_period *period = &history->periods[i];
        if (period->judged_ms + SAME_PERIOD_MS >= judged_ms && period->peak->info.id == id)
            return period;
    }
    return NULL;
}

static void set_peak(struct kw_hot_period *period, const struct kw_heat *heat)
{
    struct kw_str name = period->peak->info.name;
    *period->peak = *heat;
    period->peak->info.name = name;
}

static void extend(struct kw_hot_period *period, const struct kw_heat *heat, uint64_t judged_ms,
                   uint64_t unix_ms)
{
    uint64_t elapsed_ms = judged_ms - KW_MAX(period->judged_ms, heat->hot_since_ms);
    period->hits += heat->qps * (double)elapsed_ms / 1000;
    period->judged_ms = judged_ms;
    period->last_ms = unix_ms;
    if (heat->qps >= period->peak->qps)
        set_peak(period, heat);
    else if (heat->status.relief > period->peak->status.relief)
        period->peak->status = heat->status;
}

/* Drops the least notable period that is over. */
static bool make_room(struct kw_history *history, uint64_t judged_ms)
{
    if (history->count < KW_HISTORY_PERIODS)
        return true;
    struct kw_hot_period *end = history->periods + history->count, *least = NULL;
    double least_worth = 0;
    for (struct kw_hot_period *period = history->periods; period < end; period++) {
        double worth = period->hits / (1 + (double)(judged_ms - period->judged_ms) / HOUR_MS);
        if (period->judged_ms < judged_ms && (!least || worth < least_worth)) {
            least = period;
            least_worth = worth;
        }
    }
    if (!least)
        return false;
    free(least->peak);
    memmove(least, least + 1, (size_t)(end - least - 1) * sizeof *least);
    history->count--;
    return true;
}

static bool begin(struct kw_history *history, const struct kw_heat *heat, uint64_t judged_ms,
                  uint64_t unix_ms)
{
    struct kw_heat *peak =
        make_room(history, judged_ms) ? kw_heat_info_clone(&heat->info, sizeof *peak) : NULL;
    if (!peak)
        return false;
    struct kw_hot_period *period = &history->periods[history->count++];
    *period = (struct kw_hot_period){unix_ms, unix_ms, judged_ms, heat->qps, peak};
    set_peak(period, heat);
    return true;
}

uint32_t kw_history_record(struct kw_history *history, const struct kw_hot_table *table,
                           uint64_t unix_ms)
{
    const struct kw_heat *hot[KW_HOT_TABLE_KEYS];
    uint32_t count = kw_hot_table_hottest(table, hot), fresh = 0, begun = 0;
    /* Keys that are hot now may fill only half of the history. */
    for (uint32_t i = 0; i < KW_MIN(count, KW_HISTORY_PERIODS / 2); i++) {
        struct kw_hot_period *period = open_period(history, hot[i]->info.id, table->judged_ms);
        if (period)
            extend(period, hot[i], table->judged_ms, unix_ms);
        else if (fresh < MOST_NEW_A_TICK)
            hot[fresh++] = hot[i];
    }
    while (begun < fresh && begin(history, hot[begun], table->judged_ms, unix_ms))
        begun++;
    return begun;
}

void kw_history_clear(struct kw_history *history)
{
    while (history->count)
        free(history->periods[--history->count].peak);
}

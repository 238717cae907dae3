#include "policy/heat/history.h"

#include <stdlib.h>

enum {
    SAME_SPELL_MS = 60000,
    MOST_NEW_A_TICK = 16
};

#define HOUR_MS 3600e3

static struct kw_spell *open_spell(struct kw_history *history, uint64_t id, uint64_t judged_ms)
{
    for (uint32_t i = history->count; i-- > 0;) {
        struct kw_spell *spell = &history->spells[i];
        if (spell->judged_ms + SAME_SPELL_MS >= judged_ms && spell->peak->subject.id == id)
            return spell;
    }
    return NULL;
}

static void note_peak(struct kw_spell *spell, const struct kw_heat *heat)
{
    struct kw_str name = spell->peak->subject.name;
    *spell->peak = *heat;
    spell->peak->subject.name = name;
}

static void extend(struct kw_spell *spell, const struct kw_heat *heat, uint64_t judged_ms,
                   uint64_t unix_ms)
{
    uint64_t elapsed_ms = judged_ms - KW_MAX(spell->judged_ms, heat->hot_since_ms);
    spell->hits += heat->qps * (double)elapsed_ms / 1000;
    spell->judged_ms = judged_ms;
    spell->last_ms = unix_ms;
    if (heat->qps >= spell->peak->qps)
        note_peak(spell, heat);
    else if (heat->note.step > spell->peak->note.step)
        spell->peak->note = heat->note;
}

/* Drops the least notable spell that is over. */
static bool make_room(struct kw_history *history, uint64_t judged_ms)
{
    if (history->count < KW_HISTORY_SPELLS)
        return true;
    struct kw_spell *end = history->spells + history->count, *least = NULL;
    double least_worth = 0;
    for (struct kw_spell *spell = history->spells; spell < end; spell++) {
        double worth = spell->hits / (1 + (double)(judged_ms - spell->judged_ms) / HOUR_MS);
        if (spell->judged_ms < judged_ms && (!least || worth < least_worth)) {
            least = spell;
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
        make_room(history, judged_ms) ? kw_subject_clone(&heat->subject, sizeof *peak) : NULL;
    if (!peak)
        return false;
    struct kw_spell *spell = &history->spells[history->count++];
    *spell = (struct kw_spell){unix_ms, unix_ms, judged_ms, heat->qps, peak};
    note_peak(spell, heat);
    return true;
}

uint32_t kw_history_record(struct kw_history *history, const struct kw_hot_table *board,
                           uint64_t unix_ms)
{
    const struct kw_heat *hot[KW_BOARD_KEYS];
    uint32_t count = kw_hot_table_hottest(board, hot), fresh = 0, begun = 0;
    /* Half of the history is enough for the present. */
    for (uint32_t i = 0; i < KW_MIN(count, KW_HISTORY_SPELLS / 2); i++) {
        struct kw_spell *spell = open_spell(history, hot[i]->subject.id, board->judged_ms);
        if (spell)
            extend(spell, hot[i], board->judged_ms, unix_ms);
        else if (fresh < MOST_NEW_A_TICK)
            hot[fresh++] = hot[i];
    }
    while (begun < fresh && begin(history, hot[begun], board->judged_ms, unix_ms))
        begun++;
    return begun;
}

void kw_history_clear(struct kw_history *history)
{
    while (history->count)
        free(history->spells[--history->count].peak);
}

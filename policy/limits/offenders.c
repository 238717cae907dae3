#include "policy/limits/offenders.h"

#include <stdlib.h>

struct kw_offender *kw_offenders_find(const struct kw_offenders *offenders, uint64_t id)
{
    struct kw_offender *offender;
    HASH_FIND(hh, offenders->keys, &id, sizeof id, offender);
    return offender;
}

void kw_offenders_remove(struct kw_offenders *offenders, struct kw_offender *offender)
{
    HASH_DEL(offenders->keys, offender);
    free(offender);
}

void kw_offenders_clear(struct kw_offenders *offenders)
{
    KW_HASH_FREE(offenders->keys, free);
}

/* A newcomer takes the last place, so the first ones keep exact counts. */
static void count_sender(struct kw_offender *offender, const struct kw_sender *sender,
                         uint64_t count)
{
    struct kw_sender_count *senders = offender->senders;
    size_t at = 0;
    while (at < KW_OFFENDER_SENDERS - 1 && senders[at].count && senders[at].sender.id != sender->id)
        at++;
    if (senders[at].sender.id == sender->id)
        count += senders[at].count;
    for (; at && senders[at - 1].count <= count; at--)
        senders[at] = senders[at - 1];
    senders[at] = (struct kw_sender_count){*sender, count};
}

static struct kw_offender *new_offender(uint64_t id, struct kw_str key)
{
    size_t len = KW_MIN(key.len, KW_LONGEST_KEPT_KEY);
    struct kw_offender *offender = calloc(1, sizeof *offender + len);
    if (offender) {
        offender->id = id;
        offender->key_len = len;
        memcpy(offender->key, key.ptr, len);
    }
    return offender;
}

struct kw_offender *kw_offenders_note(struct kw_offenders *offenders, uint64_t id,
                                      struct kw_str key, const struct kw_sender *sender,
                                      uint64_t count)
{
    struct kw_offender *offender = kw_offenders_find(offenders, id);
    if (!offender || offender->hh.next) {
        if (offender)
            HASH_DEL(offenders->keys, offender);
        else if (!(offender = new_offender(id, key)))
            return NULL;
        HASH_ADD(hh, offenders->keys, id, sizeof id, offender);
        if (!offender->hh.tbl) {
            free(offender);
            return NULL;
        }
    }
    count_sender(offender, sender, count);
    if (HASH_COUNT(offenders->keys) > KW_MOST_OFFENDERS)
        kw_offenders_remove(offenders, offenders->keys);
    return offender;
}

static uint64_t weight(const struct kw_offender *offender)
{
    return offender->refused + offender->observed +
           KW_MAX(offender->size.bytes, offender->size.length);
}

static int heavier_first(const void *a, const void *b)
{
    const struct kw_offender *first = *(const struct kw_offender *const *)a;
    const struct kw_offender *second = *(const struct kw_offender *const *)b;
    if (weight(first) != weight(second))
        return weight(first) > weight(second) ? -1 : 1;
    return (first->seen_ms < second->seen_ms) - (first->seen_ms > second->seen_ms);
}

size_t kw_offenders_rank(const struct kw_offenders *offenders,
                         const struct kw_offender *ranked[KW_MOST_OFFENDERS])
{
    size_t count = 0;
    for (const struct kw_offender *at = offenders->keys; at; at = at->hh.next)
        ranked[count++] = at;
    qsort(ranked, count, sizeof *ranked, heavier_first);
    return count;
}

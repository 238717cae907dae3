#include "proxy/features/storage/split/state.h"

#include <stdatomic.h>

enum {
    PLAIN_USES = 1 << 16
};

static atomic_uint_least32_t plain_uses[PLAIN_USES];

static uint64_t hash_of(uint32_t salt, uint32_t db, struct kw_str key)
{
    return kw_hash(key) ^ ((uint64_t)db << 8 | salt) * UINT64_C(0x9e3779b97f4a7c15);
}

bool kw_memo_has(struct kw_split *split, enum kw_memo_kind kind, uint32_t db, struct kw_str key)
{
    uint64_t hash = hash_of(kind, db, key);
    const struct kw_memo *memo = &split->memos[hash % KW_MEMO_SIZE];
    return memo->hash == hash && kw_now_ms(split->worker) < memo->until_ms;
}

void kw_memo_set(struct kw_split *split, enum kw_memo_kind kind, uint32_t db, struct kw_str key,
                 uint64_t for_ms)
{
    uint64_t hash = hash_of(kind, db, key);
    split->memos[hash % KW_MEMO_SIZE] = (struct kw_memo){hash, kw_now_ms(split->worker) + for_ms};
}

bool kw_memo_once(struct kw_split *split, enum kw_memo_kind kind, uint32_t db, struct kw_str key,
                  uint64_t for_ms)
{
    if (kw_memo_has(split, kind, db, key))
        return false;
    kw_memo_set(split, kind, db, key, for_ms);
    return true;
}

void kw_memos_forget(struct kw_worker *worker)
{
    memset(worker->split->memos, 0, KW_MEMO_SIZE * sizeof(struct kw_memo));
}

bool kw_plain_use_seen(enum kw_plain_use use, uint32_t db, struct kw_str key)
{
    uint64_t hash = hash_of(use, db, key);
    return atomic_load_explicit(&plain_uses[hash % PLAIN_USES], memory_order_relaxed) ==
           (hash >> 32 | 1);
}

void kw_plain_use_note(enum kw_plain_use use, uint32_t db, struct kw_str key)
{
    uint64_t hash = hash_of(use, db, key);
    atomic_uint_least32_t *cell = &plain_uses[hash % PLAIN_USES];
    if (atomic_load_explicit(cell, memory_order_relaxed) != (hash >> 32 | 1))
        atomic_store_explicit(cell, hash >> 32 | 1, memory_order_relaxed);
}

/* One worker's state for split keys. */
#pragma once

#include "proxy/features/storage/stage.h"
#include "proxy/pipeline/query.h"

extern const struct kw_stored_form kw_split_keys;

enum {
    /* For this long, a script's use of a key keeps other proxies from splitting it. */
    KW_PLAIN_USE_MS = 3600 * 1000,
    KW_MEMO_SIZE = 4096
};

struct kw_split {
    struct kw_worker *worker;
    struct kw_known **layouts;
    uint32_t layout_changes; /* counts remembered layouts that proved wrong */
    struct kw_batch_queue *batch_queues;
    struct kw_batch *spare_batches;
    struct kw_read_group *open_groups, *spare_groups;
    struct kw_candidates {
        struct kw_split_candidate *waiting;
        size_t count;
        int64_t debt; /* the weight of this tick's measurements, less that of its commands */
        struct kw_task measure;
    } candidates;
    uint32_t maintenance_notices; /* on their way to the control worker */
    struct kw_memo {
        uint64_t hash, until_ms;
    } * memos;
};

/* What is worth remembering of a key for a moment. */
enum kw_memo_kind {
    KW_MEMO_CONSIDERED,
    KW_MEMO_SEARCHED, /* for a marker, after a WRONGTYPE */
    KW_MEMO_MEASURED,
    KW_MEMO_LOGGED,
    KW_MEMO_SWEPT,
    KW_MEMO_FENCED,
    KW_MEMO_FENCED_LONG,
    KW_MEMO_WATCHED,
    KW_MEMO_LEFT_ALONE,
};

/* A memo may be forgotten early. */
bool kw_memo_has(struct kw_split *split, enum kw_memo_kind kind, uint32_t db, struct kw_str key);
void kw_memo_set(struct kw_split *split, enum kw_memo_kind kind, uint32_t db, struct kw_str key,
                 uint64_t for_ms);
void kw_memos_forget(struct kw_worker *worker);

/* Sets the memo unless it is there. Returns whether it was not. */
bool kw_memo_once(struct kw_split *split, enum kw_memo_kind kind, uint32_t db, struct kw_str key,
                  uint64_t for_ms);

/* Uses of a key that a split would break. All workers share the notes; old ones may be forgotten.
 */
enum kw_plain_use {
    KW_PLAIN_FOR_SCRIPT,
    KW_PLAIN_FOR_LOGIN /* in a transaction, by a login that may not run scripts */
};

void kw_plain_use_note(enum kw_plain_use use, uint32_t db, struct kw_str key);
bool kw_plain_use_seen(enum kw_plain_use use, uint32_t db, struct kw_str key);

/* Whether the registry says that the key may be split. */
static inline bool kw_split_lists(const struct kw_lease *lease, struct kw_str key)
{
    return kw_registry_match(&lease->registry, key) &&
           kw_key_can_split(key, lease->worker->backend->clustered);
}

/* The count that a rule gives its keys once they are big, or 0. */
static inline uint32_t kw_rule_fixed_buckets(const struct kw_rule *rule)
{
    return rule->buckets == KW_BUCKETS_AUTO ? 0 : rule->buckets;
}

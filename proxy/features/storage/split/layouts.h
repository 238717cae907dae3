/* The layouts that a worker has lately seen. They may be outdated, so check after use. */
#pragma once

#include "policy/layout/marker.h"
#include "proxy/features/storage/split/state.h"

enum kw_known_state {
    KW_KNOWN_NOTHING,
    KW_KNOWN_PLAIN,
    KW_KNOWN_MOVING, /* or renamed */
    KW_KNOWN_DAMAGED,
    KW_KNOWN_SPLIT,
};

struct kw_known {
    enum kw_known_state state;
    enum kw_key_type type;
    uint32_t db, buckets;
    uint64_t count;
    struct kw_str key, identity, prefix; /* in `bytes`; the first two are end to end */

    uint64_t checked_in; /* the batch of a link that has a check of this layout, */
    uint32_t check;      /* and which one that is */
    char bytes[];
};

struct kw_known *kw_known_find(struct kw_split *split, uint32_t db, struct kw_str key);

/* Takes in what Redis holds under a key: a marker, or else a plain key of that type. Has the key
 * looked at if it should move. */
void kw_known_learn(struct kw_pool *pool, struct kw_str key, const struct kw_marker *marker,
                    enum kw_key_type type);

void kw_known_free(struct kw_split *split);

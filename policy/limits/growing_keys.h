/* Picks the collections that are worth measuring, from the writes that one worker sees. It takes
 * fixed memory and no lock. A busy key keeps its place in the table; one that grows slowly among
 * millions is found by a thin random sample of all writes. */
#pragma once

#include "policy/limits/growth.h"

enum {
    KW_GROWING_KEYS = 4096,
    KW_WRITES_A_SAMPLE = 1024, /* one write in so many, on average */
};

struct kw_growing_key {
    uint32_t tag;
    uint16_t weight;
    bool measured;
    uint32_t writes;      /* since it was measured */
    uint32_t length;      /* when it was measured */
    uint32_t added;       /* since then, at most */
    uint32_t added_bytes; /* likewise */
    uint64_t bytes;
};

/* Zero it first. */
struct kw_growing_keys {
    uint32_t random;
    struct kw_growing_key keys[KW_GROWING_KEYS];
};

enum kw_probe_priority {
    KW_PRIORITY_NONE,
    KW_PRIORITY_LOW, /* nothing is known of the key; said at its write number 1, 2, 4... */
    KW_PRIORITY_NORMAL,
    KW_PRIORITY_HIGH /* it has grown by much of a limit, or may be past one */
};

enum kw_probe_priority kw_growing_keys_write(struct kw_growing_keys *growing, uint64_t id,
                                             struct kw_size growth, struct kw_size limit);

/* Returns how many of the writes since the last measurement the limits would have refused. */
uint64_t kw_growing_keys_measured(struct kw_growing_keys *growing, uint64_t id, struct kw_size size,
                                  struct kw_size limit);

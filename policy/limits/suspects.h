/* Picks the collections that are worth measuring, from the writes that one worker sees. It takes
 * fixed memory and no lock. A busy key keeps its place in the table; one that grows slowly among
 * millions is found by a thin random sample of all writes. */
#pragma once

#include "policy/limits/growth.h"

enum {
    KW_SUSPECTS = 4096,
    KW_SUSPECT_SAMPLE = 1024, /* one write in so many, on average */
};

struct kw_suspect {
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
struct kw_suspects {
    uint32_t random;
    struct kw_suspect keys[KW_SUSPECTS];
};

enum kw_suspicion {
    KW_SUSPICION_NONE,
    KW_SUSPICION_NEW, /* nothing is known of the key; said at its write number 1, 2, 4... */
    KW_SUSPICION_SAMPLE,
    KW_SUSPICION_STRONG /* it has grown by much of a limit, or may be past one */
};

enum kw_suspicion kw_suspects_write(struct kw_suspects *suspects, uint64_t id,
                                    struct kw_size growth, struct kw_size limit);

/* Returns how many of the writes since the last measurement the limits would have refused. */
uint64_t kw_suspects_measured(struct kw_suspects *suspects, uint64_t id, struct kw_size size,
                              struct kw_size limit);

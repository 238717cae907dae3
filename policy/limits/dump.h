/* What a DUMP payload holds, found without building it. */
#pragma once

#include "protocol/commands/command.h"

enum {
    /* A payload is taken to be at most this many times the size of the key that it restores. */
    KW_DUMP_MOST_OVERHEAD = 4
};

struct kw_dump {
    enum kw_key_type type; /* KW_TYPE_ANY for a module's type, or one from a later Redis */
    uint64_t elements;
    uint64_t bytes; /* uncompressed; for KW_TYPE_ANY, the payload's length */
    uint64_t largest_item;
};

/* A damaged payload, which Redis will refuse, gives the figures up to the damage. */
struct kw_dump kw_dump_read(struct kw_str payload);

/* One worker's state for compressed values. */
#pragma once

#include "policy/compress/envelope.h"

enum {
    KW_MET_KEYS = 1024
};

struct kw_compress {
    struct kw_codec codec;
    /* Hashes of keys that had an envelope though no pattern matches them. They may be pushed out.
     */
    uint64_t met[KW_MET_KEYS], met_until_ms;
};

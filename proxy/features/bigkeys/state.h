/* One worker's state for compression and, on the control worker, for the routine. */
#pragma once

#include "policy/compress/envelope.h"

enum {
    KW_MET_KEYS = 1024
};

struct kw_cure {
    struct kw_codec codec;
    /* Hashes of keys that had an envelope though nothing covers them; a later one may push one out.
     */
    uint64_t met[KW_MET_KEYS], met_until_ms;
    struct kw_duty *duties;
};

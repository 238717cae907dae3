/* One worker's state for compression and, on the control worker, for the routine. */
#pragma once

#include "policy/cure/envelope.h"

struct kw_cure {
    struct kw_codec codec;
    uint64_t ask_catalog_ms, add_to_catalog_ms; /* not before these, as Redis has refused */
    struct kw_duty *duties;
};

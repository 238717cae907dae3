/* One worker's state for compression and, on the control worker, for the routine. */
#pragma once

#include "policy/cure/envelope.h"

struct kw_cure {
    struct kw_codec codec;
    struct kw_duty *duties;
};

#include "proxy/core/feature.h"

const struct kw_feature kw_cure_feature = {0};

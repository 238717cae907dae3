#include "proxy/core/feature.h"

const struct kw_feature kw_ops_feature = {0};

#include "proxy/core/feature.h"

const struct kw_feature kw_hot_feature = {0};

#include "proxy/core/feature.h"

const struct kw_feature kw_split_feature = {0};

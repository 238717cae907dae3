#include "proxy/core/feature.h"

const struct kw_feature kw_reload_feature = {0};

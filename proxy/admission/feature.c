#include "proxy/core/feature.h"

const struct kw_feature kw_admission_feature = {0};

#include "proxy/core/feature.h"

const struct kw_feature kw_jobs_feature = {0};

/* What operators see of limits. */
#pragma once

#include "proxy/pipeline/feature.h"

extern const struct kw_admin_command kw_limits_commands[];
extern const struct kw_section kw_limits_sections[];

void kw_limits_explain(struct kw_report *report);

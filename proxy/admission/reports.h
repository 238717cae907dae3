/* What operators see of admission. */
#pragma once

#include "proxy/core/feature.h"

extern const struct kw_admin_command kw_admission_commands[];
extern const struct kw_section kw_admission_sections[];

void kw_admission_explain(struct kw_report *report);

/* The fields of KEYWEIR EXPLAIN on a key's layout, or on why it is not split. */
#pragma once

#include "proxy/pipeline/report.h"

void kw_split_explain(struct kw_report *report);

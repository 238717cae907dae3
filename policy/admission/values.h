/* Judges what a call stores, from its own arguments alone. */
#pragma once

#include "policy/admission/breach.h"

/* `known` arguments have a length: all of them, or fewer while the call is arriving, and then the
 * last may have a NULL ptr. The verdict is added to *breach. */
void kw_judge_values(const struct kw_scope *scope, const struct kw_call *call, uint32_t known,
                     struct kw_breach *breach);

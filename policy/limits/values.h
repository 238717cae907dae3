/* Judges what a call stores, from its own arguments alone. */
#pragma once

#include "policy/limits/breach.h"

enum {
    /* A longer field or member is refused without asking whether it exists. */
    KW_LONGEST_KNOWN_NAME = 1024 * 1024
};

/* `known` arguments have a length: all of them, or fewer while the call is arriving, and then the
 * last may have a NULL ptr. With `names_exist`, fields and members are taken to be there already.
 * The verdict is added to *breach. A value that its rule evicts is left out: see eviction.h. */
void kw_judge_values(const struct kw_scope *scope, const struct kw_call *call, uint32_t known,
                     bool names_exist, struct kw_breach *breach);

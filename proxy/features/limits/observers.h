/* What can be learned only from a command's reply: the size of a result, a length, the elements
 * that a read returned, and that a write of unknown growth has run. */
#pragma once

#include "proxy/features/limits/state.h"

/* Each adds an observer to the request, if its reply is worth a look. */
void kw_observe_write(struct kw_request *request);
void kw_observe_length(struct kw_request *request);
void kw_observe_read(struct kw_request *request);

/* Whether a read can show a key to be past max-elements in a reply too short for a notice. An
 * element takes six bytes at least. */
static inline bool kw_rule_needs_small_replies(const struct kw_rule *rule)
{
    return rule->max_elements.value < KW_NOTABLE_SIZE / 6;
}

void kw_observe_large_reply(const struct kw_notice *notice);

/* Measures keys that may be big in the background, at a bounded rate, and reports the big ones. */
#pragma once

#include "proxy/features/limits/state.h"

void kw_sampler_stop(struct kw_limits *limits);

/* Counts a write whose growth is known, where a limit on its collection is only observed.
 * Returns whether its reply is worth reading for the length. */
bool kw_sampler_see_write(struct kw_client *client, const struct kw_call *call);

/* Has a key measured soon, unless the queue is too long for this priority; then NULL. */
struct kw_sample *kw_sampler_enqueue(struct kw_client *client, uint32_t db, struct kw_str key,
                                     enum kw_key_type type, enum kw_probe_priority priority);

/* Whether someone chose the rule's limits, and so expects more probes than the built-in ones get.
 */
static inline bool kw_rule_is_explicit(const struct kw_rule *rule)
{
    return (rule->max_elements.written && rule->max_elements.mode) ||
           (rule->max_bytes.written && rule->max_bytes.mode) ||
           (rule->max_value.written && rule->max_value.mode) || rule->buckets == KW_BUCKETS_AUTO;
}

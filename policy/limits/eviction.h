/* on-refusal = evict: what Redis gets in place of a whole-string write whose value is too large.
 *
 * The write keeps its conditions, loses its value, and gets an expiry time that has long passed:
 *
 *   SET k <large> XX GET EX 60    becomes    SET k "" PXAT 1 XX GET
 *
 * So Redis itself checks the login's rights, its memory, the key's type and the conditions, and
 * tells watchers and trackers. It is one atomic step, after which no client can read the key. */
#pragma once

#include "policy/limits/breach.h"

/* SET, MSET and their kin, but not APPEND or SETRANGE. */
static inline bool kw_command_replaces_strings(const struct kw_command *command)
{
    return command->stores.kind == KW_STORES_VALUE && command->effect == KW_EFFECT_OTHER;
}

static inline bool kw_rule_evicts(const struct kw_rule *rule, uint64_t size)
{
    return rule->on_refusal == KW_REFUSAL_EVICT && size > kw_enforced(rule->max_value);
}

/* Such a write has `count` values, at `first` and at every second argument after it. Any other
 * call has none, nor has a malformed one. See kw_call_stored for `readable`. */
struct kw_groups kw_call_values(const struct kw_call *call, uint32_t readable);

static inline uint32_t kw_key_of_value(const struct kw_call *call, uint32_t value_at)
{
    return call->command->stores.repeats ? value_at - 1 : 1;
}

/* Whether the write gives a string an expiry time. */
bool kw_call_sets_expiry(const struct kw_call *call);

/* Whether the write has the option NX. */
bool kw_call_only_creates(const struct kw_call *call);

struct kw_eviction {
    struct kw_buf commands; /* RESP, end to end; to be sent in this order */
    uint32_t count;         /* at least 1 */
    /* Unless one fails, they all have the same reply, which is the client's. With this set that is
     * instead 1 if none was answered with nil, and else 0. */
    bool counts_as_nx;
    bool is_script;
};

/* Fills a zeroed *eviction for a call that has values, of which those with `over` set are too
 * large. Returns 0, -ENOMEM, or -E2BIG if it needs a script and has too many arguments for one.
 * The caller frees `commands` in any case. */
KW_MUST_CHECK int kw_eviction_write(const struct kw_call *call, const bool *over,
                                    struct kw_eviction *eviction);

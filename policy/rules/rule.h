/* Rules, and the immutable policy that finds the one for a key. */
#pragma once

#include "protocol/str.h"

enum kw_limit_mode {
    KW_LIMIT_OFF,
    KW_LIMIT_OBSERVE,
    KW_LIMIT_ENFORCE
};

/* The value of whatever is `off`, so that nothing is ever above it. */
#define KW_UNLIMITED UINT64_MAX

struct kw_limit {
    uint64_t value; /* the most that is allowed */
    enum kw_limit_mode mode;
    bool written; /* by a user, as opposed to built in */
};

enum kw_hot_action {
    KW_HOT_AUTO,
    KW_HOT_REPORT,
    KW_HOT_CACHE,
    KW_HOT_COPIES,
    KW_HOT_REPLICAS
};
enum kw_pace {
    KW_PACE_ADAPTIVE,
    KW_PACE_GENTLE
};
enum kw_rule_mode {
    KW_MODE_ENFORCE,
    KW_MODE_OBSERVE
};

enum kw_on_refusal {
    KW_REFUSAL_ERROR,
    KW_REFUSAL_EVICT
};

enum kw_time_unit {
    KW_UNIT_NONE,
    KW_UNIT_S,
    KW_UNIT_MS,
    KW_UNIT_US,
    KW_UNIT_NS
};

enum kw_list_end {
    KW_END_UNKNOWN,
    KW_END_HEAD,
    KW_END_TAIL
};

#define KW_BUCKETS_OFF 0U
#define KW_BUCKETS_AUTO UINT32_MAX
enum {
    KW_MOST_BUCKETS = 1 << 24
};

struct kw_strs {
    struct kw_str *items; /* each is also NUL-terminated */
    size_t count;
};

struct kw_dbs {
    uint32_t *items;
    size_t count;
};

/* Inheritance, observe mode and overrides are already applied: an observing rule has no enforced
 * limit, no buckets and the hot action `report`. A rule lives as long as its policy. */
struct kw_rule {
    struct kw_limit max_value, max_item, max_message; /* bytes */
    struct kw_limit max_elements, max_bytes, max_read;
    struct kw_limit rate; /* commands a second */
    enum kw_on_refusal on_refusal;

    uint64_t hot_qps;    /* or KW_UNLIMITED */
    uint64_t hot_window; /* ms, from 100 to 60,000 */
    double hot_share;    /* a fraction; infinite when off */
    uint64_t hot_floor;
    enum kw_hot_action hot_action;
    uint32_t hot_copies;    /* from 1 to 64 */
    uint64_t max_staleness; /* ms */

    uint32_t buckets;  /* a count, KW_BUCKETS_OFF or KW_BUCKETS_AUTO */
    uint64_t compress; /* bytes, or KW_UNLIMITED */

    uint64_t trim_length, trim_age, trim_every; /* or KW_UNLIMITED; the times are in ms */
    const char *trim_score;                     /* or NULL */
    enum kw_list_end trim_oldest;
    enum kw_time_unit trim_unit; /* of a sorted set's scores */

    enum kw_pace pace;
    enum kw_rule_mode mode;

    const char *name;   /* letters, digits and . _ - : only; "defaults" for keys with no rule */
    const char *place;  /* file:line, or NULL for the defaults */
    const char *owner;  /* free text, or NULL */
    uint32_t index;     /* in the policy's `rules`; may change at a reload */
    uint64_t overrides; /* bit i is set if the policy's overrides[i] applies */

    /* An empty list selects everything. */
    struct kw_strs patterns, users;
    struct kw_dbs dbs;
};

static inline bool kw_rule_trims(const struct kw_rule *rule)
{
    return rule->mode == KW_MODE_ENFORCE && rule->trim_every != KW_UNLIMITED &&
           (rule->trim_length != KW_UNLIMITED || rule->trim_age != KW_UNLIMITED ||
            rule->trim_score);
}

/* One option changed for a time, for the keys that match a pattern, whichever rule they have. */
struct kw_override {
    struct kw_str pattern;
    const char *option, *value; /* as text */
    uint64_t expires;           /* in ms, by the monotonic clock */
    struct kw_rule change;      /* holds the new value, in these bytes: */
    size_t offset, size;
};

enum {
    KW_MOST_OVERRIDES = 64
};

/* What holds for every key, so that most requests need no match. It errs towards matching. */
struct kw_policy_summary {
    uint64_t least_value;           /* observed or enforced */
    uint64_t least_size;            /* of max-value, max-item and max-message */
    bool has_rate, has_max_read;    /* observed or enforced */
    bool enforces_collection_limit; /* max-elements or max-bytes */
    bool has_buckets, has_compress, has_evict;
    uint64_t least_hot_qps, least_hot_floor;
    double least_hot_share;
    uint64_t least_hot_window;
};

struct kw_policy {
    bool uniform;          /* every key has rules[0] */
    struct kw_rule *rules; /* the defaults, then each rule in the order written */
    uint32_t rule_count;
    struct kw_policy_summary summary;
    const struct kw_override *overrides; /* oldest first */
    uint32_t override_count;
    struct kw_matcher *matcher;
};

const struct kw_rule *kw_policy_search(const struct kw_policy *policy, struct kw_str key,
                                       uint32_t db, struct kw_str user);

/* The first rule that selects the key, or else the defaults. Never NULL, and safe on any thread.
 * An empty `user` stands for "default". */
static inline const struct kw_rule *
kw_policy_match(const struct kw_policy *policy, struct kw_str key, uint32_t db, struct kw_str user)
{
    return policy->uniform ? policy->rules : kw_policy_search(policy, key, db, user);
}

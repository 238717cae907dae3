/* The limits, and what is known of a command that passes one. */
#pragma once

#include "policy/rules/rule.h"
#include "protocol/buf.h"
#include "protocol/commands/command.h"

/* The rule's member, the option, and how its error starts. */
#define KW_LIMITS(X) \
    X(max_value, "max-value", "TOOBIG Value too large:", "bytes") \
    X(max_item, "max-item", "TOOBIG Value too large:", "bytes") \
    X(max_message, "max-message", "TOOBIG Value too large:", "bytes") \
    X(max_elements, "max-elements", "TOOBIG Collection too large:", "elements") \
    X(max_bytes, "max-bytes", "TOOBIG Collection too large:", "bytes") \
    X(max_read, "max-read", "TOOBIG Reply too large:", "elements") \
    X(rate, "rate", "THROTTLED Too many commands for one key:", "a second")

enum kw_limit_id {
#define X(member, ...) KW_LIMIT_##member,
    KW_LIMITS(X)
#undef X
    KW_LIMIT_COUNT
};

const char *kw_limit_name(enum kw_limit_id id);
const char *kw_limit_unit(enum kw_limit_id id);
const struct kw_limit *kw_rule_limit(const struct kw_rule *rule, enum kw_limit_id id);

/* The limit's value if it is enforced, and otherwise KW_UNLIMITED. */
static inline uint64_t kw_enforced(struct kw_limit limit)
{
    return limit.mode == KW_LIMIT_ENFORCE ? limit.value : KW_UNLIMITED;
}

static inline bool kw_type_splits(enum kw_key_type type)
{
    return type == KW_TYPE_HASH || type == KW_TYPE_SET;
}

/* Whether the rule splits a large key of this type, and so never refuses it for its size. */
static inline bool kw_rule_splits(const struct kw_rule *rule, enum kw_key_type type)
{
    return rule->buckets != KW_BUCKETS_OFF && kw_type_splits(type);
}

/* What, besides the key, selects a rule. */
struct kw_scope {
    const struct kw_policy *policy;
    uint32_t db;
    struct kw_str user;
};

static inline const struct kw_rule *kw_scope_rule(const struct kw_scope *scope, struct kw_str key)
{
    return kw_policy_match(scope->policy, key, scope->db, scope->user);
}

/* The rule, among those of a script's keys, that is most permissive about one limit. */
const struct kw_rule *kw_script_rule(const struct kw_scope *scope, const struct kw_call *call,
                                     enum kw_limit_id id);

enum {
    KW_NAME_SIZE = 64
};

/* It points into no policy, so it outlives a reload. A zeroed one is no breach. */
struct kw_breach {
    enum kw_limit_mode mode;
    enum kw_limit_id limit;
    uint64_t size, allowed;
    uint32_t key_at;    /* the argument that names the key or channel, or 0 */
    const char *advice; /* static text, or NULL */
    bool evicted;       /* so the client got no error */
    char rule[KW_NAME_SIZE];
};

void kw_breach_set(struct kw_breach *breach, const struct kw_rule *rule, enum kw_limit_id id,
                   uint64_t size, uint32_t key_at);

/* Notes that `size` passes the limit, if it does. The first enforced breach stays, and failing
 * that the first observed one. */
void kw_breach_check(struct kw_breach *breach, const struct kw_rule *rule, enum kw_limit_id id,
                     uint64_t size, uint32_t key_at);

static inline bool kw_breach_refuses(const struct kw_breach *breach)
{
    return breach->mode == KW_LIMIT_ENFORCE;
}

/* The error's text. It never holds the key or the value, which clients would search for codes. */
void kw_breach_describe(const struct kw_breach *breach, struct kw_buf *out);
void kw_breach_write_error(const struct kw_breach *breach, struct kw_buf *out);

/* The key patterns in a reply to ACL LIST. */
#pragma once

#include "protocol/reply.h"

struct kw_acl_walk {
    struct kw_str users, rules;
    bool in_selector;
};

static inline struct kw_acl_walk kw_acl_walk_of(struct kw_str reply)
{
    return (struct kw_acl_walk){.users = kw_value_of(reply).items};
}

/* The next pattern that gives no right to the key, and so must reach no name that holds its data;
 * empty after the last. One that is written for keyweir's own names is left out. */
struct kw_str kw_acl_next_non_matching(struct kw_acl_walk *walk, struct kw_str key);

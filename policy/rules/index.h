/* Finds the first rule that selects a key without trying each rule.
 *
 * Every pattern is filed under one anchor, a thing that each command it selects must have: the
 * text that the key starts with, ends with or contains, or the rule's user or db. Of those it
 * takes the one that the fewest other patterns share. A search walks one trie for each kind of
 * anchor in use, and tries only the patterns filed along the way. */
#pragma once

#include "policy/rules/arena.h"
#include "policy/rules/rule.h"

struct kw_index;

/* Leaves out rules[0], the defaults. The index borrows the rules. NULL if memory ran out. */
struct kw_index *kw_index_build(struct kw_arena *arena, const struct kw_rule *rules,
                                uint32_t count);

/* Returns the position of the rule, or 0. */
uint32_t kw_index_find(const struct kw_index *index, struct kw_str key, uint32_t db,
                       struct kw_str user);

bool kw_rule_has_db(const struct kw_rule *rule, uint32_t db);
bool kw_rule_has_user(const struct kw_rule *rule, struct kw_str user);

/* A rule without `match` has the one pattern "*". */
struct kw_strs kw_rule_patterns(const struct kw_rule *rule);

/* What each command needs so as to be right on a key that may hold an envelope. */
#pragma once

#include "protocol/buf.h"
#include "protocol/commands/command.h"

enum kw_handling {
    KW_UNAFFECTED,
    KW_GUARDED, /* it runs in lua/guard.lua */
    KW_PROBED   /* no script can run it faithfully, so its keys are looked at first */
};

enum kw_handling kw_handling_of(const struct kw_call *call);

/* Whether the strings in its reply are the whole values of its keys, in their order. */
bool kw_command_returns_values(const struct kw_command *command);

/* Whether it stores whole strings, as SET and MSET do. */
static inline bool kw_command_sets_strings(const struct kw_command *command)
{
    return command->stores.kind == KW_STORES_VALUE && command->effect == KW_EFFECT_OTHER;
}

/* What the call does with its key of this index: a letter of lua/guard.lua. */
char kw_role_of(const struct kw_call *call, uint32_t index);

/* The part of a value that GETRANGE returns. */
struct kw_str kw_value_range(struct kw_str value, int64_t start, int64_t end);

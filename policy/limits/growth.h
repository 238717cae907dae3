/* How much a call can add to its key, and how to ask Redis for a key's size. */
#pragma once

#include "policy/limits/breach.h"
#include "policy/rules/key_id.h"

/* A string's length is its bytes; its `bytes` is unused. */
struct kw_size {
    uint64_t length, bytes;
};

/* Whether the call's arguments tell how far it can grow argv[1]. */
static inline bool kw_command_grows(const struct kw_command *command)
{
    return command->effect >= KW_EFFECT_MEMBERS && command->effect != KW_EFFECT_MOVES &&
           command->effect != KW_EFFECT_RESULT;
}

/* Whether it can leave a key larger than it was, by any means. */
static inline bool kw_command_may_enlarge(const struct kw_command *command)
{
    return command->flags & KW_WRITES && command->effect != KW_EFFECT_IN_PLACE &&
           command->effect != KW_EFFECT_REMOVES;
}

struct kw_growth {
    struct kw_size most; /* that it adds */
    uint64_t reach;      /* the length that a write at an offset gives a shorter string */
    bool capped;         /* it trims the key as it adds */
};

/* Nothing for a malformed call, or one that only updates. */
struct kw_growth kw_call_growth(const struct kw_call *call);

/* The keys that a write can make larger. */
struct kw_keys kw_call_destinations(const struct kw_call *call);

/* The limits that a rule enforces on the growth of a key of this type. */
struct kw_size kw_enforced_size(const struct kw_rule *rule, enum kw_key_type type);

/* Notes a key of this size that passes its rule's limits. */
void kw_judge_size(const struct kw_rule *rule, enum kw_key_type type, struct kw_size size,
                   uint32_t key_at, struct kw_breach *breach);

/* STRLEN, HLEN and so on, or NULL for a type that has no limit on its size. */
const struct kw_command *kw_length_command(enum kw_key_type type);

/* Writes the command for the length, and then if asked the one for the bytes. Returns how many. */
uint32_t kw_size_ask(struct kw_buf *out, enum kw_key_type type, struct kw_str key, bool bytes);

/* Takes their replies off *answers. Returns false if the length's is an error. */
bool kw_size_read(struct kw_str *answers, bool bytes, struct kw_size *size);

/* How many of `length` elements lie from one index to another, counted as LRANGE does. */
uint64_t kw_index_span(struct kw_str from, struct kw_str to, uint64_t length);

/* The command table: what the proxy knows of each command and subcommand. */
#pragma once

#include "protocol/call.h"

enum kw_command_flag {
    KW_WRITES = 1 << 0,      /* may change data: scripts too, but not their _RO forms */
    KW_READS = 1 << 1,       /* reads data and changes none */
    KW_MAY_BLOCK = 1 << 2,   /* see kw_call_blocks */
    KW_SESSION = 1 << 3,     /* reads or changes the state of its connection, or must not queue
                                behind other clients: never sent on a shared link as it is */
    KW_SHORT_REPLY = 1 << 4, /* the reply is always a status, a number or an error */
    KW_REPEATABLE = 1 << 5,  /* a read of one key whose reply depends on the key's value alone */
    KW_SCRIPT = 1 << 6,
};

enum kw_command_id {
    KW_CMD_UNKNOWN, /* not in the table, or a subcommand that is not */
    KW_CMD_LEARNED, /* described by the server's COMMAND reply */
    /* One for each row: KW_CMD_GET, KW_CMD_CLIENT_NO_EVICT, KW_CMD_EVAL_RO, KW_CMD_KEYWEIR... */
    KW_CMD_COUNT
};

struct kw_command {
    const char *name; /* as COMMAND gives it: "get", "client|id" */
    enum kw_command_id id;
    uint32_t flags;
    int16_t arity;
    int16_t first_key, last_key, key_step; /* as COMMAND gives them */
};

/* Never NULL. argc is at least 1. */
const struct kw_command *kw_command_find(const struct kw_str *argv, uint32_t argc);
const struct kw_command *kw_command_get(enum kw_command_id id);

bool kw_call_arity_ok(const struct kw_call *call);

/* Whether this very call may wait: XREAD does only with BLOCK. */
bool kw_call_blocks(const struct kw_call *call);

/* Argument positions of a call's keys: `count` of them from `first`, `step` apart, and one more at
 * `extra` unless that is 0. Always within argc; a malformed call has none. */
struct kw_keys {
    uint32_t first, step, count, extra;
};
struct kw_keys kw_call_keys(const struct kw_call *call);

static inline uint32_t kw_keys_count(struct kw_keys keys)
{
    return keys.count + (keys.extra != 0);
}

static inline uint32_t kw_keys_at(struct kw_keys keys, uint32_t index)
{
    return index < keys.count ? keys.first + index * keys.step : keys.extra;
}

/* The command table: what the proxy knows of each command and subcommand. The rows are in
 * table.def. In every field zero means "nothing special", so a command learned at run time needs
 * only its name, id, flags, arity and three key numbers. */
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
    KW_ROUTE_ONLY = 1 << 7, /* what stands in the key positions is a shard channel or a cursor */
    KW_HAS_SUBCOMMANDS = 1 << 8,
    KW_UNTRUSTED = 1 << 9, /* it may get more or less than one reply, as from an error that repeats
                              a client's text with its line ends */
};

enum kw_command_id {
    KW_CMD_UNKNOWN, /* not in the table, or a subcommand that is not */
    KW_CMD_LEARNED, /* described by the server's COMMAND reply */
#define KW_COMMAND(id, ...) KW_CMD_##id,
#include "protocol/commands/table.def"
#undef KW_COMMAND
    KW_CMD_COUNT
};

/* The type of key that a command works on. */
enum __attribute__((packed)) kw_key_type {
    KW_TYPE_ANY,
    KW_TYPE_STRING, /* bitmaps and HyperLogLogs too */
    KW_TYPE_HASH,
    KW_TYPE_LIST,
    KW_TYPE_SET,
    KW_TYPE_ZSET, /* geo indexes too */
    KW_TYPE_STREAM,
    KW_TYPE_ARRAY,
    KW_TYPE_VECTORSET,
};

/* Grammars in which keys or stored arguments have no fixed position. */
enum __attribute__((packed)) kw_syntax {
    KW_SYNTAX_FIXED,
    KW_SYNTAX_NUMKEYS, /* the argument at `numkeys_at` counts the keys that follow it */
    KW_SYNTAX_STREAMS,
    KW_SYNTAX_SORT,
    KW_SYNTAX_GEORADIUS,
    KW_SYNTAX_MIGRATE,
    KW_SYNTAX_ADD_OPTIONS, /* NX, XX and the like come before the members */
    KW_SYNTAX_XADD,
    KW_SYNTAX_FIELDS, /* options, then FIELDS and a count */
};

enum __attribute__((packed)) kw_stored_kind {
    KW_STORES_NOTHING,
    KW_STORES_VALUE, /* a string, or a part of one */
    KW_STORES_ITEM,  /* an element, a field or its value, or a script's argument */
    KW_STORES_MESSAGE,
    KW_STORES_DUMP,
};

/* Stored arguments come in groups of `width` from `first` on. The first `skip` of a group, such
 * as a score, only say where the rest go. See kw_call_stored. */
struct kw_stores {
    enum kw_stored_kind kind;
    uint8_t first, width, skip;
    bool repeats;
};

/* What a write does to the size of a key. */
enum __attribute__((packed)) kw_effect {
    KW_EFFECT_OTHER,      /* none, or one that its arguments do not tell: RENAME, a script */
    KW_EFFECT_IN_PLACE,   /* keeps the number of elements */
    KW_EFFECT_REMOVES,    /* never adds an element */
    KW_EFFECT_MEMBERS,    /* each stored group adds an element, unless its name is there */
    KW_EFFECT_PUSHES,     /* each stored group adds an element */
    KW_EFFECT_ENTRY,      /* the call adds one element */
    KW_EFFECT_MOVES,      /* an element goes from the first key to the second */
    KW_EFFECT_RESULT,     /* the destination is replaced by a result; the reply is its size */
    KW_EFFECT_APPENDS,    /* the string grows by the stored argument */
    KW_EFFECT_AT_OFFSET,  /* the string reaches to the end of the argument, put at an offset */
    KW_EFFECT_AT_BIT,     /* the string reaches to a bit */
    KW_EFFECT_BIT_FIELDS, /* the string reaches to the furthest field written */
};

/* How a read picks the elements that it returns, where the call does not name each. */
enum __attribute__((packed)) kw_returns {
    KW_RETURNS_FEW,
    KW_RETURNS_ALL,
    KW_RETURNS_INDEXES, /* key start stop */
    KW_RETURNS_RANGE,   /* ZRANGE and its older forms */
    KW_RETURNS_IDS,     /* key from to [COUNT n] */
    KW_RETURNS_PICKS,   /* key [n], where a negative n allows repeats */
    KW_RETURNS_PAGE,    /* key cursor [COUNT n] */
    KW_RETURNS_UNION,
    KW_RETURNS_INTERSECTION,
    KW_RETURNS_DIFFERENCE,
    KW_RETURNS_SORTED,
    KW_RETURNS_NEARBY,
    KW_RETURNS_STREAMS,
};

struct kw_command {
    const char *name; /* as COMMAND gives it: "get", "client|id" */
    enum kw_command_id id;
    uint32_t flags;
    int16_t arity;                         /* the laxest, where servers differ */
    int16_t first_key, last_key, key_step; /* as COMMAND gives them */
    enum kw_key_type type;
    enum kw_syntax syntax;
    uint8_t numkeys_at;
    struct kw_stores stores;
    enum kw_effect effect;
    enum kw_returns returns;
};

/* Never NULL. argc is at least 1. */
const struct kw_command *kw_command_find(const struct kw_str *argv, uint32_t argc);
const struct kw_command *kw_command_get(enum kw_command_id id);

/* The command that was found last. Zero it first. */
struct kw_command_memo {
    const struct kw_command *command;
    size_t len;
    uint64_t ending; /* the eight bytes that its name ended */
};

/* kw_command_find for a call from the framer, where headers precede the name. A pipeline mostly
 * repeats one command, and the CPU can then go on with it before the name has even been read. */
static inline const struct kw_command *kw_command_recall(struct kw_command_memo *memo,
                                                         const struct kw_call *call)
{
    struct kw_str name = call->argv[0];
    uint64_t ending;
    memcpy(&ending, name.ptr + name.len - sizeof ending, sizeof ending);
    if (KW_LIKELY(name.len == memo->len && ending == memo->ending))
        return memo->command;
    const struct kw_command *command = kw_command_find(call->argv, call->argc);
    if (name.len <= sizeof ending && command->first_key == 1) /* so not a subcommand */
        *memo = (struct kw_command_memo){command, name.len, ending};
    return command;
}

/* As TYPE gives it. KW_TYPE_ANY is "none", and so is a name that is not known. */
const char *kw_key_type_name(enum kw_key_type type);
enum kw_key_type kw_key_type_named(struct kw_str name);

static inline bool kw_call_arity_ok(const struct kw_call *call)
{
    int arity = call->command->arity;
    return arity > 0 ? call->argc == (uint32_t)arity : call->argc >= (uint32_t)-arity;
}

/* Whether this very call may wait: XREAD does only with BLOCK. */
bool kw_call_blocks(const struct kw_call *call);

/* Argument positions of a call's keys: `count` of them from `first`, `step` apart, and one more at
 * `extra` unless that is 0. Always within argc; a malformed call has none. `extra` is the
 * destination of ZUNIONSTORE and its kin, and of a STORE option. */
struct kw_keys {
    uint32_t first, step, count, extra;
};

/* The arguments that decide a call's Cluster slot: its keys, or its shard channels. */
struct kw_keys kw_call_routing_keys(const struct kw_call *call);

static inline struct kw_keys kw_call_keys(const struct kw_call *call)
{
    const struct kw_command *command = call->command;
    if (KW_UNLIKELY(command->flags & KW_ROUTE_ONLY))
        return (struct kw_keys){0};
    if (KW_LIKELY(command->last_key == 1 && !command->syntax))
        return (struct kw_keys){1, 1, kw_call_arity_ok(call) && call->argc > 1, 0};
    return kw_call_routing_keys(call);
}

static inline uint32_t kw_keys_count(struct kw_keys keys)
{
    return keys.count + (keys.extra != 0);
}

static inline uint32_t kw_keys_at(struct kw_keys keys, uint32_t index)
{
    return index < keys.count ? keys.first + index * keys.step : keys.extra;
}

/* Where a call's stored arguments are: `count` groups of command->stores.width from `first`. */
struct kw_groups {
    uint32_t first, count;
};

/* Reads the bytes of the first `readable` arguments only, so it serves a call that is still
 * arriving. There are no groups if those do not tell, or if the call is malformed. */
struct kw_groups kw_call_stored(const struct kw_call *call, uint32_t readable);

/* The position of the first `keyword` at or after `from`, or 0. */
uint32_t kw_call_find(const struct kw_call *call, uint32_t from, const char *keyword);

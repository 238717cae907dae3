/* What each command does when a key of its may be split. */
#pragma once

#include "protocol/buf.h"
#include "protocol/commands/command.h"

/* How the arguments after the key go to the script. */
enum __attribute__((packed)) kw_variant_syntax {
    KW_VARIANT_AS_GIVEN,
    KW_VARIANT_ELEMENTS, /* each with its CRC */
    KW_VARIANT_PAIRS,    /* likewise, each followed by a value */
    KW_VARIANT_FIELDS,   /* FIELDS, a count and elements */
    KW_VARIANT_WHOLE,
    KW_VARIANT_SCAN,
    KW_VARIANT_PICK,
    KW_VARIANT_MOVE,
};

/* How the script's reply differs from the command's. */
enum __attribute__((packed)) kw_shape {
    KW_SHAPE_SAME,
    KW_SHAPE_OK,
    KW_SHAPE_INTEGER,
    KW_SHAPE_MAP,
    KW_SHAPE_SET,
    KW_SHAPE_PAIRS,
};

/* The split variant of a command. */
struct kw_variant {
    const char *name; /* of the function in lua/ */
    char effect;      /* 'r' reads, 'w' writes even when memory is full, 'g' may grow */
    enum kw_variant_syntax syntax;
    enum kw_shape shape;
    bool rare;   /* only in kw_script_any_form */
    bool direct; /* it can be sent to one bucket as it is, or answered from the marker */
};

/* NULL if the call has none, or is so malformed that Redis refuses it before it looks at a key. */
const struct kw_variant *kw_variant_of(const struct kw_call *call);

/* For an HSCAN or SSCAN that is one page of a whole read. The reply also has the key's layout. */
extern const struct kw_variant kw_variant_page;

/* The key of a call that has a variant; for SMOVE, the source. */
static inline struct kw_str kw_variant_key(const struct kw_call *call)
{
    return call->argv[call->command->first_key];
}

/* Every command with a variant, for a check of rights. Returns KW_CMD_UNKNOWN after the last. */
enum kw_command_id kw_variant_next(enum kw_command_id previous);

enum kw_shape kw_variant_shape(const struct kw_variant *variant, const struct kw_call *call,
                               int resp);

/* Returns the reply as the client expects it: `reply` itself, or text put in `scratch`. */
struct kw_str kw_shape_apply(enum kw_shape shape, struct kw_str reply, struct kw_buf *scratch);

/* Reads a cursor as loosely as Redis does. */
KW_MUST_CHECK bool kw_cursor_parse(struct kw_str text, uint64_t *cursor);

/* Whether this reply to the call, sent as it is, may be about a marker instead of the key. */
bool kw_variant_met_marker(const struct kw_call *call, struct kw_str reply);

/* What a command needs of one of its keys when it is sent as it is. */
enum kw_key_use {
    KW_USE_ANY,       /* a marker gives the right answer */
    KW_USE_REPLACES,  /* it may end the marker or change its deadline */
    KW_USE_STREAM,    /* it would take a marker for a stream */
    KW_USE_PLAIN,     /* it needs the key in one piece */
    KW_USE_FIELD_TTL, /* and the key must then stay so */
    KW_USE_SCRIPT,
};

enum kw_key_use kw_key_use_of(const struct kw_call *call, struct kw_keys keys, uint32_t position);

/* The keys under which the call would change or copy a marker, where most commands that need a
 * plain key get WRONGTYPE; none if lua/plain.lua cannot run it. They are consecutive. */
struct kw_keys kw_call_marker_keys(const struct kw_call *call);

static inline bool kw_call_acts_on_marker(const struct kw_call *call)
{
    return kw_call_marker_keys(call).count;
}

/* Whether the call is DEL, EXPIRE or the like, which can act on a marker with no script. */
static inline bool kw_variant_is_on_key(const struct kw_call *call)
{
    return call->command->type == KW_TYPE_ANY && call->command->flags & KW_WRITES;
}

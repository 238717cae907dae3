#include "policy/layout/variants.h"

#include "protocol/reply.h"
#include "protocol/write.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>

enum {
    MOST_OPTIONS = 1000 /* Lua can pass only so many */
};

#define FORM(id, name, effect, syntax, ...) \
    [KW_CMD_##id] = {name, effect, KW_VARIANT_##syntax, __VA_ARGS__}
#define COMMON .rare = false
#define RARE .rare = true

static const struct kw_variant variants[KW_CMD_COUNT] = {
    FORM(HGET, "get", 'r', ELEMENTS, .direct = true),
    FORM(HEXISTS, "get", 'r', ELEMENTS, .direct = true),
    FORM(HSTRLEN, "get", 'r', ELEMENTS, .direct = true),
    FORM(SISMEMBER, "get", 'r', ELEMENTS, .direct = true),
    FORM(HLEN, "count", 'r', AS_GIVEN, .direct = true),
    FORM(SCARD, "count", 'r', AS_GIVEN, .direct = true),
    FORM(HMGET, "each", 'r', ELEMENTS, COMMON),
    FORM(SMISMEMBER, "each", 'r', ELEMENTS, COMMON),
    FORM(HSET, "set", 'g', PAIRS, COMMON),
    FORM(HMSET, "set", 'g', PAIRS, KW_SHAPE_OK, COMMON),
    FORM(SADD, "toggle", 'g', ELEMENTS, COMMON),
    FORM(SREM, "toggle", 'w', ELEMENTS, COMMON),
    FORM(HDEL, "toggle", 'w', ELEMENTS, COMMON),
    FORM(HSETNX, "update", 'g', PAIRS, COMMON),
    FORM(HINCRBY, "update", 'g', PAIRS, KW_SHAPE_INTEGER, COMMON),
    FORM(HINCRBYFLOAT, "update", 'g', PAIRS, COMMON),
    FORM(TYPE, "type", 'r', AS_GIVEN, COMMON),
    FORM(DEL, "key", 'w', AS_GIVEN, COMMON),
    FORM(UNLINK, "key", 'w', AS_GIVEN, COMMON),
    FORM(EXPIRE, "key", 'w', AS_GIVEN, COMMON),
    FORM(PEXPIRE, "key", 'w', AS_GIVEN, COMMON),
    FORM(EXPIREAT, "key", 'w', AS_GIVEN, COMMON),
    FORM(PEXPIREAT, "key", 'w', AS_GIVEN, COMMON),
    FORM(PERSIST, "key", 'w', AS_GIVEN, COMMON),

    FORM(HGETALL, "all", 'r', WHOLE, KW_SHAPE_MAP, RARE),
    FORM(HKEYS, "all", 'r', WHOLE, RARE),
    FORM(HVALS, "all", 'r', WHOLE, RARE),
    FORM(SMEMBERS, "all", 'r', WHOLE, KW_SHAPE_SET, RARE),
    FORM(HSCAN, "scan", 'r', SCAN, RARE),
    FORM(SSCAN, "scan", 'r', SCAN, RARE),
    FORM(HRANDFIELD, "pick", 'r', PICK, KW_SHAPE_PAIRS, RARE),
    FORM(SRANDMEMBER, "pick", 'r', PICK, RARE),
    FORM(SPOP, "pick", 'w', PICK, KW_SHAPE_SET, RARE),
    FORM(SMOVE, "move", 'w', MOVE, RARE),
    FORM(HGETDEL, "listed", 'w', FIELDS, RARE),
    FORM(HPERSIST, "listed", 'w', FIELDS, RARE),
    FORM(HTTL, "listed", 'r', FIELDS, RARE),
    FORM(HPTTL, "listed", 'r', FIELDS, RARE),
    FORM(HEXPIRETIME, "listed", 'r', FIELDS, RARE),
    FORM(HPEXPIRETIME, "listed", 'r', FIELDS, RARE),
    FORM(OBJECT_ENCODING, "encoding", 'r', AS_GIVEN, RARE),
    FORM(MEMORY_USAGE, "usage", 'r', AS_GIVEN, RARE),
};

const struct kw_variant kw_variant_page = {"page", 'r', KW_VARIANT_SCAN, RARE};

bool kw_cursor_parse(struct kw_str text, uint64_t *cursor)
{
    char digits[64] = {0}, *end;
    if (text.len >= sizeof digits)
        return false;
    memcpy(digits, text.ptr, text.len);
    errno = 0;
    *cursor = strtoull(digits, &end, 10);
    return !isspace((unsigned char)digits[0]) && !*end && errno != ERANGE;
}

static bool pick_is_sound(const struct kw_call *call)
{
    int64_t count;
    if (call->argc == 2)
        return true;
    if (!kw_str_to_int(call->argv[2], &count) || count == INT64_MIN)
        return false;
    if (call->argc == 3)
        return count >= 0 || call->command->id != KW_CMD_SPOP;
    return call->argc == 4 && call->command->id == KW_CMD_HRANDFIELD &&
           kw_str_is(call->argv[3], "withvalues") && llabs(count) <= INT64_MAX / 2;
}

static bool is_sound(const struct kw_variant *variant, const struct kw_call *call)
{
    int64_t count;
    uint64_t cursor;
    switch (variant->syntax) {
    case KW_VARIANT_AS_GIVEN:
        return call->argc < MOST_OPTIONS && (call->command->last_key > 0 || call->argc == 2);
    case KW_VARIANT_PAIRS:
        return call->argc % 2 == 0;
    case KW_VARIANT_FIELDS:
        return kw_str_is(call->argv[2], "fields") && kw_str_to_int(call->argv[3], &count) &&
               count == call->argc - 4;
    case KW_VARIANT_SCAN:
        return call->argc < MOST_OPTIONS && kw_cursor_parse(call->argv[2], &cursor);
    case KW_VARIANT_PICK:
        return pick_is_sound(call);
    default:
        return true;
    }
}

const struct kw_variant *kw_variant_of(const struct kw_call *call)
{
    const struct kw_variant *variant = &variants[call->command->id];
    return variant->name && kw_call_arity_ok(call) && is_sound(variant, call) ? variant : NULL;
}

enum kw_command_id kw_variant_next(enum kw_command_id previous)
{
    for (unsigned id = previous + 1; id < KW_CMD_COUNT; id++)
        if (variants[id].name)
            return id;
    return KW_CMD_UNKNOWN;
}

enum kw_shape kw_variant_shape(const struct kw_variant *variant, const struct kw_call *call,
                               int resp)
{
    if (variant->shape < KW_SHAPE_MAP)
        return variant->shape;
    return resp == 2 || (variant->shape == KW_SHAPE_PAIRS && call->argc < 4) ? KW_SHAPE_SAME
                                                                             : variant->shape;
}

static void write_pairs(struct kw_buf *out, struct kw_value list)
{
    kw_write_array(out, (size_t)list.number / 2);
    for (int64_t at = 0; at < list.number; at++) {
        if (at % 2 == 0)
            kw_write_array(out, 2);
        kw_buf_add(out, kw_value_next(&list.items).raw);
    }
}

struct kw_str kw_shape_apply(enum kw_shape shape, struct kw_str reply, struct kw_buf *scratch)
{
    if (shape == KW_SHAPE_SAME || kw_reply_is_error(reply))
        return reply;
    if (shape == KW_SHAPE_OK)
        return KW_REPLY_OK;
    struct kw_value value = kw_value_of(reply);
    if (value.type != (shape == KW_SHAPE_INTEGER ? '$' : '*'))
        return reply;
    kw_buf_clear(scratch);
    if (shape == KW_SHAPE_INTEGER) {
        kw_buf_add(scratch, KW_STR(":"));
        kw_buf_add(scratch, value.text);
        kw_buf_add(scratch, KW_STR("\r\n"));
    } else if (shape == KW_SHAPE_PAIRS) {
        write_pairs(scratch, value);
    } else {
        bool map = shape == KW_SHAPE_MAP;
        kw_write_header(scratch, map ? '%' : '~', map ? value.number / 2 : value.number);
        kw_buf_add(scratch, value.items);
    }
    return kw_written(scratch);
}

bool kw_variant_met_marker(const struct kw_call *call, struct kw_str reply)
{
    switch (call->command->id) {
    case KW_CMD_TYPE:
    case KW_CMD_OBJECT_ENCODING:
        return kw_str_is(kw_value_of(reply).text, "stream");
    case KW_CMD_MEMORY_USAGE:
        return kw_value_of(reply).type == ':';
    default:
        return kw_reply_has_code(reply, "WRONGTYPE");
    }
}

/* For a command that computes a result from sets, and may store it. */
static enum kw_key_use algebra_use(const struct kw_call *call, struct kw_keys keys,
                                   uint32_t position)
{
    bool stores = call->command->effect == KW_EFFECT_RESULT;
    uint32_t destination = call->command->type == KW_TYPE_SET ? 1 : keys.extra;
    return stores && position == destination ? KW_USE_REPLACES : KW_USE_PLAIN;
}

static enum kw_key_use other_use(const struct kw_call *call, struct kw_keys keys, uint32_t position)
{
    const struct kw_command *command = call->command;
    if (command->flags & KW_SCRIPT)
        return KW_USE_SCRIPT;
    if (command->type == KW_TYPE_STREAM)
        return KW_USE_STREAM;
    if (command->effect == KW_EFFECT_RESULT && position == (keys.extra ? keys.extra : keys.first))
        return KW_USE_REPLACES;
    if (variants[command->id].syntax == KW_VARIANT_FIELDS)
        return KW_USE_PLAIN;
    return variants[command->id].effect == 'w' && command->type == KW_TYPE_ANY ? KW_USE_REPLACES
                                                                               : KW_USE_ANY;
}

enum kw_key_use kw_key_use_of(const struct kw_call *call, struct kw_keys keys, uint32_t position)
{
    switch (call->command->id) {
    case KW_CMD_SET:
    case KW_CMD_SETEX:
    case KW_CMD_PSETEX:
    case KW_CMD_MSET:
    case KW_CMD_MSETEX:
    case KW_CMD_DELEX:
    case KW_CMD_RESTORE:
    case KW_CMD_RESTORE_ASKING:
        return KW_USE_REPLACES;
    case KW_CMD_RENAME:
    case KW_CMD_RENAMENX:
    case KW_CMD_COPY:
        return position == 1 ? KW_USE_PLAIN : KW_USE_REPLACES;
    case KW_CMD_MOVE:
    case KW_CMD_DUMP:
    case KW_CMD_MIGRATE:
        return KW_USE_PLAIN;
    case KW_CMD_SORT:
    case KW_CMD_SORT_RO:
    case KW_CMD_SUNION:
    case KW_CMD_SINTER:
    case KW_CMD_SDIFF:
    case KW_CMD_SINTERCARD:
    case KW_CMD_SUNIONSTORE:
    case KW_CMD_SINTERSTORE:
    case KW_CMD_SDIFFSTORE:
    case KW_CMD_ZUNION:
    case KW_CMD_ZINTER:
    case KW_CMD_ZDIFF:
    case KW_CMD_ZINTERCARD:
    case KW_CMD_ZUNIONSTORE:
    case KW_CMD_ZINTERSTORE:
    case KW_CMD_ZDIFFSTORE:
        return algebra_use(call, keys, position);
    case KW_CMD_HEXPIRE:
    case KW_CMD_HPEXPIRE:
    case KW_CMD_HEXPIREAT:
    case KW_CMD_HPEXPIREAT:
    case KW_CMD_HSETEX:
    case KW_CMD_HGETEX:
        return KW_USE_FIELD_TTL;
    default:
        return other_use(call, keys, position);
    }
}

/* A password must not show in MONITOR or SLOWLOG as a script's argument. */
static struct kw_keys migrated_keys(const struct kw_call *call)
{
    uint32_t list = kw_call_find(call, 6, "keys");
    uint32_t login = kw_call_find(call, 6, "auth") + kw_call_find(call, 6, "auth2");
    return login && (!list || login < list) ? (struct kw_keys){0} : kw_call_keys(call);
}

struct kw_keys kw_call_marker_keys(const struct kw_call *call)
{
    if (!kw_call_arity_ok(call) || call->argc >= MOST_OPTIONS)
        return (struct kw_keys){0};
    switch (call->command->id) {
    case KW_CMD_RENAME:
    case KW_CMD_RENAMENX:
    case KW_CMD_COPY:
    case KW_CMD_MOVE:
    case KW_CMD_DUMP:
    case KW_CMD_XADD:
    case KW_CMD_XTRIM:
    case KW_CMD_XDEL:
        return (struct kw_keys){1, 1, 1, 0};
    case KW_CMD_MIGRATE:
        return migrated_keys(call);
    default:
        return (struct kw_keys){0};
    }
}

#include "policy/compress/handling.h"

enum {
    MOST_SCRIPT_ARGUMENTS = 7000, /* that Lua can unpack */
    WIDEST_EXACT_FIELD = 53       /* in a Lua number */
};

static bool has_wide_field(const struct kw_call *call)
{
    for (uint32_t at = 2; at < call->argc; at++) {
        struct kw_str word = call->argv[at];
        int64_t bits;
        if (word.len == 3 && strchr("iuIU", word.ptr[0]) &&
            kw_str_to_int(kw_str_skip(word, 1), &bits) && bits > WIDEST_EXACT_FIELD)
            return true;
    }
    return false;
}

static enum kw_handling handling_of_set(const struct kw_call *call)
{
    for (uint32_t at = 3; at < call->argc; at++) {
        struct kw_str word = call->argv[at];
        if (kw_str_is(word, "ifeq") || kw_str_is(word, "ifne") || kw_str_is(word, "ifdeq") ||
            kw_str_is(word, "ifdne"))
            return KW_GUARDED;
    }
    return KW_UNAFFECTED;
}

static bool has_range(const struct kw_call *call)
{
    int64_t number;
    return kw_str_to_int(call->argv[2], &number) && kw_str_to_int(call->argv[3], &number);
}

/* Commands on numbers and HyperLogLogs are unaffected, as those are never compressed. */
enum kw_handling kw_handling_of(const struct kw_call *call)
{
    if (!kw_call_arity_ok(call))
        return KW_UNAFFECTED;
    switch (call->command->id) {
    case KW_CMD_SET:
        return handling_of_set(call);
    case KW_CMD_GETRANGE:
    case KW_CMD_SUBSTR:
        return has_range(call) ? KW_GUARDED : KW_UNAFFECTED;
    case KW_CMD_DELEX:
        return call->argc > 2 ? KW_GUARDED : KW_UNAFFECTED;
    case KW_CMD_BITFIELD:
    case KW_CMD_BITFIELD_RO:
    case KW_CMD_BITOP:
        return call->argc > MOST_SCRIPT_ARGUMENTS || has_wide_field(call) ? KW_PROBED : KW_GUARDED;
    case KW_CMD_APPEND:
    case KW_CMD_SETRANGE:
    case KW_CMD_STRLEN:
    case KW_CMD_SETBIT:
    case KW_CMD_GETBIT:
    case KW_CMD_BITCOUNT:
    case KW_CMD_BITPOS:
    case KW_CMD_LCS:
    case KW_CMD_DIGEST:
    case KW_CMD_DELIFEQ:
    case KW_CMD_RENAME:
    case KW_CMD_RENAMENX:
    case KW_CMD_DUMP:
        return KW_GUARDED;
    case KW_CMD_COPY:
        return kw_call_find(call, 3, "db") ? KW_PROBED : KW_GUARDED;
    case KW_CMD_MOVE:
    case KW_CMD_MIGRATE:
        return KW_PROBED;
    case KW_CMD_LEARNED: /* a module's commands, which have a dot, are on its own types */
        return strchr(call->command->name, '.') ? KW_UNAFFECTED : KW_PROBED;
    default:
        return call->command->flags & KW_SCRIPT ? KW_PROBED : KW_UNAFFECTED;
    }
}

bool kw_command_returns_values(const struct kw_command *command)
{
    enum kw_command_id id = command->id;
    return id == KW_CMD_GET || id == KW_CMD_MGET || id == KW_CMD_GETSET || id == KW_CMD_GETDEL ||
           id == KW_CMD_GETEX || id == KW_CMD_SET;
}

char kw_role_of(const struct kw_call *call, uint32_t index)
{
    const struct kw_command *command = call->command;
    if (command->id == KW_CMD_BITOP)
        return index ? 'r' : 'o';
    if (command->type == KW_TYPE_ANY && command->last_key == 2)
        return index ? 'o' : 'r';
    return command->flags & KW_WRITES ? 'w' : 'r';
}

struct kw_str kw_value_range(struct kw_str value, int64_t start, int64_t end)
{
    int64_t len = (int64_t)value.len;
    if (start < 0 && end < 0 && start > end)
        return KW_STR("");
    start = KW_MAX(start < 0 ? len + start : start, 0);
    end = KW_MIN(KW_MAX(end < 0 ? len + end : end, 0), len - 1);
    return start > end ? KW_STR("") : (struct kw_str){value.ptr + start, (size_t)(end - start + 1)};
}

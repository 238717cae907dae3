/* Finds the keys and the stored arguments of a call. */
#include "protocol/commands/command.h"

static const struct kw_keys no_keys;

uint32_t kw_call_find(const struct kw_call *call, uint32_t from, const char *keyword)
{
    for (uint32_t at = from; at < call->argc; at++)
        if (kw_str_is(call->argv[at], keyword))
            return at;
    return 0;
}

/* Steps over the options of XREAD and XREADGROUP, whose values may look like keywords. */
static uint32_t find_stream_option(const struct kw_call *call, const char *keyword)
{
    for (uint32_t at = 1; at < call->argc; at++) {
        struct kw_str option = call->argv[at];
        if (kw_str_is(option, keyword))
            return at;
        if (kw_str_is(option, "streams"))
            break;
        if (kw_str_is(option, "group"))
            at += 2;
    }
    return 0;
}

bool kw_call_blocks(const struct kw_call *call)
{
    if (!(call->command->flags & KW_MAY_BLOCK))
        return false;
    return call->command->syntax != KW_SYNTAX_STREAMS || find_stream_option(call, "block");
}

static struct kw_keys fixed_keys(const struct kw_call *call)
{
    const struct kw_command *command = call->command;
    int64_t last = command->last_key + (command->last_key < 0 ? (int64_t)call->argc : 0);
    if (command->first_key <= 0 || last < command->first_key || last >= call->argc)
        return no_keys;
    uint32_t first = command->first_key;
    uint32_t step = KW_MAX(command->key_step, 1);
    uint32_t span = last - first;
    return (struct kw_keys){first, step, (step == 1 ? span : span / step) + 1, 0};
}

/* Fails if the count is no number, or promises more than the call holds. */
static bool counted_keys(const struct kw_call *call, struct kw_keys *keys)
{
    const struct kw_command *command = call->command;
    uint32_t first = command->numkeys_at + 1;
    uint32_t step = command->stores.kind == KW_STORES_VALUE ? command->stores.width : 1;
    int64_t count;
    if (!kw_str_to_int(call->argv[first - 1], &count) || count < 0 ||
        count > (call->argc - first) / step)
        return false;
    *keys = (struct kw_keys){first, step, count, count ? command->first_key : 0};
    return true;
}

static struct kw_keys stream_keys(const struct kw_call *call)
{
    uint32_t first = find_stream_option(call, "streams") + 1;
    uint32_t rest = call->argc - first;
    return first == 1 || rest % 2 ? no_keys : (struct kw_keys){first, 1, rest / 2, 0};
}

/* The source, and the last destination among the options from `at` on. */
static struct kw_keys source_and_destination(const struct kw_call *call, uint32_t at)
{
    struct kw_keys keys = {1, 1, 1, 0};
    for (; at + 1 < call->argc; at++) {
        struct kw_str option = call->argv[at];
        if (kw_str_is(option, "store") || kw_str_is(option, "storedist"))
            keys.extra = ++at;
        else if (kw_str_is(option, "by") || kw_str_is(option, "get"))
            at++;
    }
    return keys;
}

static struct kw_keys migrated_keys(const struct kw_call *call)
{
    for (uint32_t at = 6; at < call->argc; at++) {
        struct kw_str option = call->argv[at];
        if (kw_str_is(option, "keys"))
            return call->argv[3].len ? no_keys
                                     : (struct kw_keys){at + 1, 1, call->argc - at - 1, 0};
        at += kw_str_is(option, "auth") + 2 * kw_str_is(option, "auth2");
    }
    return fixed_keys(call);
}

struct kw_keys kw_call_routing_keys(const struct kw_call *call)
{
    struct kw_keys keys;
    if (!kw_call_arity_ok(call))
        return no_keys;
    switch (call->command->syntax) {
    case KW_SYNTAX_NUMKEYS:
        return counted_keys(call, &keys) ? keys : no_keys;
    case KW_SYNTAX_STREAMS:
        return stream_keys(call);
    case KW_SYNTAX_SORT:
    case KW_SYNTAX_GEORADIUS:
        return source_and_destination(call, -call->command->arity);
    case KW_SYNTAX_MIGRATE:
        return migrated_keys(call);
    default:
        return fixed_keys(call);
    }
}

/* Each returns how many arguments the option at the head of `rest` takes up, or 0 for none. */

static uint32_t add_option(const struct kw_str *rest)
{
    static const char *const options[] = {"nx", "xx", "gt", "lt", "ch", "incr"};
    if (!rest->len || rest->ptr[0] <= '9')
        return 0;
    for (size_t i = 0; i < KW_COUNT(options); i++)
        if (kw_str_is(*rest, options[i]))
            return 1;
    return 0;
}

static uint32_t xadd_option(const struct kw_str *rest, uint32_t readable)
{
    if (!rest->len || rest->ptr[0] <= '9')
        return 0;
    if (kw_str_is(*rest, "maxlen") || kw_str_is(*rest, "minid"))
        return 2 + (readable > 1 && (kw_str_is(rest[1], "~") || kw_str_is(rest[1], "=")));
    if (kw_str_is(*rest, "limit") || kw_str_is(*rest, "idmpauto"))
        return 2;
    return kw_str_is(*rest, "idmp") ? 3 : 1;
}

/* The position of the first group, or 0. */
static uint32_t skip_options(const struct kw_call *call, uint32_t readable)
{
    const struct kw_str *argv = call->argv;
    uint32_t at = call->command->stores.first;
    switch (call->command->syntax) {
    case KW_SYNTAX_ADD_OPTIONS:
        while (at < readable && add_option(argv + at))
            at++;
        return at < readable ? at : 0;
    case KW_SYNTAX_XADD:
        for (uint32_t taken; at < readable; at += taken) {
            taken = xadd_option(argv + at, readable - at);
            if (!taken)
                return at + 1;
        }
        return 0;
    case KW_SYNTAX_FIELDS:
        while (at < readable && !kw_str_is(argv[at], "fields"))
            at++;
        return at < readable ? at + 2 : 0;
    default:
        return at;
    }
}

/* MSETEX stores a value after each key, and a script may store whatever follows its keys. */
static struct kw_groups stored_after_count(const struct kw_call *call, uint32_t readable)
{
    struct kw_keys keys;
    if (readable <= call->command->numkeys_at || !counted_keys(call, &keys))
        return (struct kw_groups){0};
    if (call->command->stores.kind == KW_STORES_VALUE)
        return (struct kw_groups){keys.first, keys.count};
    return (struct kw_groups){keys.first + keys.count, call->argc - keys.first - keys.count};
}

struct kw_groups kw_call_stored(const struct kw_call *call, uint32_t readable)
{
    const struct kw_stores *stores = &call->command->stores;
    if (!stores->kind || !kw_call_arity_ok(call))
        return (struct kw_groups){0};
    if (!stores->repeats)
        return (struct kw_groups){stores->first, 1};
    if (call->command->syntax == KW_SYNTAX_NUMKEYS)
        return stored_after_count(call, readable);
    uint32_t first = skip_options(call, readable);
    if (!first || first > call->argc)
        return (struct kw_groups){0};
    uint32_t rest = call->argc - first;
    /* Servers differ on whether options may follow the counted fields. */
    int64_t fields;
    if (call->command->syntax == KW_SYNTAX_FIELDS && first <= readable &&
        kw_str_to_int(call->argv[first - 1], &fields) && fields >= 0 && fields <= rest / 2)
        rest = fields * 2;
    return (struct kw_groups){first, rest % stores->width ? 0 : rest / stores->width};
}

#include "policy/limits/forecast.h"

#include "policy/limits/dump.h"
#include "protocol/reply.h"
#include "protocol/write.h"

#include <stdlib.h>

/* A field or member that an earlier call added or removed. */
struct kw_forecast_name {
    uint64_t hash;
    bool present;
    UT_hash_handle hh;
};

/* Where the fields or members are that a call adds or removes. */
static struct kw_keys names_of(const struct kw_call *call)
{
    const struct kw_command *command = call->command;
    if (command->effect == KW_EFFECT_MEMBERS) {
        struct kw_groups groups = kw_call_stored(call, call->argc);
        return (struct kw_keys){groups.first + command->stores.skip, command->stores.width,
                                kw_call_growth(call).most.length, 0};
    }
    switch (command->id) {
    case KW_CMD_HDEL:
    case KW_CMD_SREM:
    case KW_CMD_ZREM:
    case KW_CMD_XDEL:
        return (struct kw_keys){2, 1, call->argc - 2, 0};
    case KW_CMD_HGETDEL:
        return (struct kw_keys){4, 1, call->argc - 4, 0};
    case KW_CMD_SMOVE:
        return (struct kw_keys){3, 1, 1, 0};
    default:
        return (struct kw_keys){0};
    }
}

static void ask_if_present(struct kw_buf *out, enum kw_key_type type, struct kw_str key,
                           struct kw_str name)
{
    static const char *const commands[] = {
        [KW_TYPE_HASH] = "hexists", [KW_TYPE_SET] = "sismember", [KW_TYPE_ZSET] = "zscore"};
    if (type == KW_TYPE_STREAM)
        KW_WRITE_COMMAND(out, KW_STR("xrange"), key, name, name, KW_STR("count"), KW_STR("1"));
    else
        KW_WRITE_COMMAND(out, kw_str_of(commands[type]), key, name);
}

uint32_t kw_forecast_ask(enum kw_key_type type, struct kw_str key, const struct kw_call *call,
                         struct kw_buf *questions)
{
    const struct kw_str *argv = call->argv;
    if (call->command->type != type)
        return 0;
    switch (call->command->id) {
    case KW_CMD_ZREMRANGEBYSCORE:
        KW_WRITE_COMMAND(questions, KW_STR("zcount"), key, argv[2], argv[3]);
        return 1;
    case KW_CMD_ZREMRANGEBYLEX:
        KW_WRITE_COMMAND(questions, KW_STR("zlexcount"), key, argv[2], argv[3]);
        return 1;
    case KW_CMD_LREM:
        KW_WRITE_COMMAND(questions, KW_STR("lpos"), key, argv[3], KW_STR("count"),
                         kw_str_skip(argv[2], kw_str_starts(argv[2], KW_STR("-"))));
        return 1;
    default:
        break;
    }
    struct kw_keys names = names_of(call);
    for (uint32_t i = 0; i < names.count; i++)
        ask_if_present(questions, type, key, argv[kw_keys_at(names, i)]);
    return names.count;
}

/* An integer, the length of an array, or 1 for a score. */
static uint64_t take_answer(struct kw_str *answers)
{
    struct kw_value answer = answers ? kw_value_next(answers) : (struct kw_value){0};
    if (answer.type == ':' || answer.type == '*')
        return answer.number;
    return answer.type == '$' || answer.type == ',';
}

/* Returns whether the name was present. Without memory to note it, a repeat counts again. */
static bool set_present(struct kw_forecast *forecast, struct kw_str text, bool in_redis,
                        bool present)
{
    uint64_t hash = kw_hash(text);
    struct kw_forecast_name *name;
    HASH_FIND(hh, forecast->names, &hash, sizeof hash, name);
    bool was_present = name ? name->present : in_redis && !forecast->replaced;
    if (name) {
        name->present = present;
    } else if (was_present != present && (name = malloc(sizeof *name))) {
        *name = (struct kw_forecast_name){.hash = hash, .present = present};
        HASH_ADD(hh, forecast->names, hash, sizeof hash, name);
        if (!name->hh.tbl)
            free(name);
    }
    return was_present;
}

/* Returns how many of the call's names change their state. */
static uint64_t change_names(struct kw_forecast *forecast, const struct kw_call *call,
                             struct kw_str *answers, bool present)
{
    struct kw_keys names = names_of(call);
    if (!answers)
        return present ? names.count : 0;
    uint64_t changed = 0;
    for (uint32_t i = 0; i < names.count; i++)
        changed += set_present(forecast, call->argv[kw_keys_at(names, i)], take_answer(answers),
                               present) != present;
    return changed;
}

static void shrink(struct kw_forecast *forecast, uint64_t count)
{
    struct kw_size *size = &forecast->size;
    count = KW_MIN(count, size->length);
    if (count)
        size->bytes -= (uint64_t)((double)size->bytes * (double)count / (double)size->length);
    size->length -= count;
}

static void replace(struct kw_forecast *forecast, uint64_t length)
{
    KW_HASH_FREE(forecast->names, free);
    forecast->size = (struct kw_size){length, 0};
    forecast->replaced = true;
}

static uint64_t number_at(const struct kw_call *call, uint32_t at, uint64_t otherwise)
{
    int64_t number;
    if (at >= call->argc)
        return otherwise;
    return kw_str_to_int(call->argv[at], &number) && number > 0 ? number : 0;
}

/* XTRIM, or a capped XADD. What a trim by id leaves cannot be counted, so it is trusted. */
static uint64_t stream_trimmed(const struct kw_call *call, uint64_t length)
{
    uint32_t at = kw_call_find(call, 2, "maxlen");
    if (!at)
        return length;
    bool has_sign = at + 1 < call->argc &&
                    (kw_str_is(call->argv[at + 1], "~") || kw_str_is(call->argv[at + 1], "="));
    uint64_t kept = number_at(call, at + 1 + has_sign, length);
    return length - KW_MIN(length, kept);
}

static uint64_t removed_by(struct kw_forecast *forecast, const struct kw_call *call,
                           struct kw_str *answers)
{
    uint64_t length = forecast->size.length;
    switch (call->command->id) {
    case KW_CMD_LPOP:
    case KW_CMD_RPOP:
    case KW_CMD_SPOP:
    case KW_CMD_ZPOPMIN:
    case KW_CMD_ZPOPMAX:
        return number_at(call, 2, 1);
    case KW_CMD_LTRIM:
        return length - kw_index_span(call->argv[2], call->argv[3], length);
    case KW_CMD_ZREMRANGEBYRANK:
        return kw_index_span(call->argv[2], call->argv[3], length);
    case KW_CMD_XTRIM:
        return stream_trimmed(call, length);
    case KW_CMD_ZREMRANGEBYSCORE:
    case KW_CMD_ZREMRANGEBYLEX:
    case KW_CMD_LREM:
        return take_answer(answers) * !forecast->replaced;
    default:
        return change_names(forecast, call, answers, false);
    }
}

static void apply_move(struct kw_forecast *forecast, struct kw_str key, const struct kw_call *call,
                       struct kw_str *answers)
{
    bool arrives = kw_str_equal(call->argv[2], key);
    uint64_t moved = 1;
    if (forecast->type == KW_TYPE_SET)
        moved = change_names(forecast, call, answers, arrives);
    if (!arrives)
        shrink(forecast, moved);
    else if (!kw_str_equal(call->argv[1], key))
        forecast->size.length += moved;
}

static bool needs_the_key(const struct kw_command *command)
{
    return command->id == KW_CMD_LPUSHX || command->id == KW_CMD_RPUSHX ||
           command->id == KW_CMD_LINSERT;
}

static void apply_growth(struct kw_forecast *forecast, const struct kw_call *call,
                         struct kw_str *answers)
{
    struct kw_size *size = &forecast->size;
    struct kw_growth growth = kw_call_growth(call);
    uint64_t added = growth.most.length;
    if (call->command->effect == KW_EFFECT_MEMBERS)
        added = change_names(forecast, call, answers, true);
    else if (!size->length && needs_the_key(call->command))
        added = 0;
    size->length = KW_MAX(size->length + added, growth.reach);
    if (added)
        size->bytes += growth.most.bytes * added / growth.most.length;
    if (growth.capped)
        shrink(forecast, stream_trimmed(call, size->length));
}

/* SET and its kin. */
static void apply_overwrite(struct kw_forecast *forecast, struct kw_str key,
                            const struct kw_call *call)
{
    const struct kw_command *command = call->command;
    struct kw_groups groups = kw_call_stored(call, call->argc);
    uint32_t options = groups.first + groups.count * command->stores.width;
    bool only_if_absent = command->id == KW_CMD_SETNX || command->id == KW_CMD_MSETNX ||
                          kw_call_find(call, options, "nx");
    if (only_if_absent && forecast->size.length)
        return;
    for (uint32_t at = groups.first; at < options; at += command->stores.width)
        if (!command->stores.repeats || kw_str_equal(call->argv[at], key))
            replace(forecast, call->argv[at + command->stores.skip].len);
}

static void apply_restore(struct kw_forecast *forecast, const struct kw_call *call)
{
    struct kw_dump dump = kw_dump_read(call->argv[3]);
    if (dump.type != forecast->type || (forecast->size.length && !kw_call_find(call, 4, "replace")))
        return;
    replace(forecast, dump.type == KW_TYPE_STRING ? dump.bytes : dump.elements);
    forecast->size.bytes = dump.type == KW_TYPE_STRING ? 0 : dump.bytes;
}

/* Whether the key is the destination of a STORE, and none of its sources. */
static bool is_rebuilt(const struct kw_call *call, struct kw_str key)
{
    struct kw_keys keys = kw_call_keys(call), destinations = kw_call_destinations(call);
    uint32_t mentions = 0;
    for (uint32_t i = 0; i < kw_keys_count(keys); i++)
        mentions += kw_str_equal(call->argv[kw_keys_at(keys, i)], key);
    return mentions == 1 && kw_keys_count(destinations) &&
           kw_str_equal(call->argv[kw_keys_at(destinations, 0)], key);
}

/* A result cannot be foreseen, and gets the benefit of the doubt. */
static bool deletes(const struct kw_call *call, struct kw_str key)
{
    enum kw_command_id id = call->command->id;
    if (call->command->effect == KW_EFFECT_RESULT)
        return is_rebuilt(call, key);
    if (id == KW_CMD_RENAME)
        return !kw_str_equal(call->argv[2], key);
    return id == KW_CMD_DEL || id == KW_CMD_UNLINK;
}

void kw_forecast_apply(struct kw_forecast *forecast, struct kw_str key, const struct kw_call *call,
                       struct kw_str *answers)
{
    const struct kw_command *command = call->command;
    if (deletes(call, key) || (command->id == KW_CMD_GETDEL && forecast->type == KW_TYPE_STRING))
        replace(forecast, 0);
    else if (command->stores.kind == KW_STORES_DUMP)
        apply_restore(forecast, call);
    else if (command->type != forecast->type)
        return;
    else if (kw_command_grows(command))
        apply_growth(forecast, call, answers);
    else if (command->effect == KW_EFFECT_REMOVES)
        shrink(forecast, removed_by(forecast, call, answers));
    else if (command->effect == KW_EFFECT_MOVES)
        apply_move(forecast, key, call, answers);
    else if (command->stores.kind == KW_STORES_VALUE)
        apply_overwrite(forecast, key, call);
}

bool kw_call_names_more_than(const struct kw_call *call, uint64_t count)
{
    struct kw_keys names = names_of(call);
    struct kw_forecast seen = {0};
    uint64_t different = 0;
    for (uint32_t i = 0; names.count > count && i < names.count && different <= count; i++)
        different += !set_present(&seen, call->argv[kw_keys_at(names, i)], false, true);
    kw_forecast_free(&seen);
    return different > count;
}

bool kw_call_names_exist(const struct kw_call *call, size_t least_len, struct kw_str *answers)
{
    bool all = true;
    struct kw_keys names = names_of(call);
    for (uint32_t i = 0; i < names.count; i++)
        all &= take_answer(answers) || call->argv[kw_keys_at(names, i)].len < least_len;
    return all;
}

void kw_forecast_free(struct kw_forecast *forecast)
{
    KW_HASH_FREE(forecast->names, free);
    *forecast = (struct kw_forecast){0};
}

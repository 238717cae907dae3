#include "policy/limits/growth.h"

#include "protocol/reply.h"
#include "protocol/write.h"

/* Enough to even out elements of different sizes, at a few microseconds. */
#define MEMORY_SAMPLES "32"

static bool read_offset(struct kw_str text, uint64_t *offset)
{
    int64_t number;
    if (!kw_str_to_int(text, &number) || number < 0)
        return false;
    *offset = number;
    return true;
}

/* `field` is a type such as u8, then an offset in bits, or after # in fields. */
static uint64_t bit_field_reach(const struct kw_str *field)
{
    uint64_t width;
    uint64_t offset;
    bool scaled = kw_str_starts(field[1], KW_STR("#"));
    if (!field[0].len || !read_offset(kw_str_skip(field[0], 1), &width) || width > 64 ||
        !read_offset(kw_str_skip(field[1], scaled), &offset))
        return 0;
    /* Redis lets the product wrap, and then checks it. */
    offset *= scaled ? width : 1;
    return offset > INT64_MAX ? 0 : (offset + width + 7) / 8;
}

static uint64_t bit_fields_reach(const struct kw_call *call)
{
    uint64_t reach = 0;
    for (uint32_t at = 2; at + 3 < call->argc; at++) {
        if (kw_str_is(call->argv[at], "set") || kw_str_is(call->argv[at], "incrby")) {
            uint64_t end = bit_field_reach(call->argv + at + 1);
            reach = KW_MAX(reach, end);
        }
    }
    return reach;
}

static struct kw_growth collection_growth(const struct kw_call *call)
{
    const struct kw_command *command = call->command;
    struct kw_groups groups = kw_call_stored(call, call->argc);
    struct kw_call head = {.argv = call->argv, .argc = groups.first}; /* ends with the options */
    struct kw_growth growth = {.most.length = groups.count};
    if (command->effect == KW_EFFECT_ENTRY) {
        growth.most.length = groups.count > 0;
        growth.capped = kw_call_find(&head, 2, "maxlen") || kw_call_find(&head, 2, "minid");
    } else if (command->syntax &&
               kw_call_find(&head, 2, command->type == KW_TYPE_HASH ? "fxx" : "xx")) {
        return (struct kw_growth){0};
    }
    for (uint32_t i = 0; i < groups.count * command->stores.width; i++)
        growth.most.bytes += call->argv[groups.first + i].len;
    return growth;
}

struct kw_growth kw_call_growth(const struct kw_call *call)
{
    struct kw_growth growth = {0};
    uint64_t offset;
    if (!kw_command_grows(call->command) || !kw_call_arity_ok(call))
        return growth;
    switch (call->command->effect) {
    case KW_EFFECT_APPENDS:
        growth.most.length = call->argv[2].len;
        return growth;
    case KW_EFFECT_AT_OFFSET:
        if (call->argv[3].len && read_offset(call->argv[2], &offset))
            growth.reach = offset + call->argv[3].len;
        return growth;
    case KW_EFFECT_AT_BIT:
        if (read_offset(call->argv[2], &offset))
            growth.reach = offset / 8 + 1;
        return growth;
    case KW_EFFECT_BIT_FIELDS:
        growth.reach = bit_fields_reach(call);
        return growth;
    default:
        return collection_growth(call);
    }
}

struct kw_keys kw_call_destinations(const struct kw_call *call)
{
    const struct kw_command *command = call->command;
    struct kw_keys keys = kw_call_keys(call);
    if (command->effect == KW_EFFECT_RESULT && command->syntax)
        return (struct kw_keys){.extra = keys.extra};
    if (command->effect == KW_EFFECT_RESULT && keys.count)
        return (struct kw_keys){keys.first, 1, 1, 0};
    return keys.count == 2 && command->last_key == 2 ? (struct kw_keys){2, 1, 1, 0} : keys;
}

struct kw_size kw_enforced_size(const struct kw_rule *rule, enum kw_key_type type)
{
    if (type == KW_TYPE_STRING)
        return (struct kw_size){kw_enforced(rule->max_value), KW_UNLIMITED};
    if (kw_rule_splits(rule, type))
        return (struct kw_size){KW_UNLIMITED, KW_UNLIMITED};
    return (struct kw_size){kw_enforced(rule->max_elements), kw_enforced(rule->max_bytes)};
}

void kw_judge_size(const struct kw_rule *rule, enum kw_key_type type, struct kw_size size,
                   uint32_t key_at, struct kw_breach *breach)
{
    if (type == KW_TYPE_STRING) {
        kw_breach_check(breach, rule, KW_LIMIT_max_value, size.length, key_at);
    } else {
        kw_breach_check(breach, rule, KW_LIMIT_max_elements, size.length, key_at);
        kw_breach_check(breach, rule, KW_LIMIT_max_bytes, size.bytes, key_at);
    }
}

const struct kw_command *kw_length_command(enum kw_key_type type)
{
    static const enum kw_command_id ids[] = {
        [KW_TYPE_STRING] = KW_CMD_STRLEN, [KW_TYPE_HASH] = KW_CMD_HLEN,
        [KW_TYPE_LIST] = KW_CMD_LLEN,     [KW_TYPE_SET] = KW_CMD_SCARD,
        [KW_TYPE_ZSET] = KW_CMD_ZCARD,    [KW_TYPE_STREAM] = KW_CMD_XLEN};
    return type < KW_COUNT(ids) && ids[type] ? kw_command_get(ids[type]) : NULL;
}

uint32_t kw_size_ask(struct kw_buf *out, enum kw_key_type type, struct kw_str key, bool bytes)
{
    KW_WRITE_COMMAND(out, kw_str_of(kw_length_command(type)->name), key);
    if (bytes)
        KW_WRITE_COMMAND(out, KW_STR("memory"), KW_STR("usage"), key, KW_STR("samples"),
                         KW_STR(MEMORY_SAMPLES));
    return 1 + bytes;
}

bool kw_size_read(struct kw_str *answers, bool bytes, struct kw_size *size)
{
    struct kw_value length = kw_value_next(answers);
    struct kw_value usage = bytes ? kw_value_next(answers) : (struct kw_value){0};
    bool known = length.type == ':';
    size->length = known ? length.number : 0;
    size->bytes = known && usage.type == ':' ? usage.number : 0;
    return known;
}

uint64_t kw_index_span(struct kw_str from, struct kw_str to, uint64_t length)
{
    int64_t first;
    int64_t last;
    int64_t count = (int64_t)KW_MIN(length, INT64_MAX);
    if (!kw_str_to_int(from, &first) || !kw_str_to_int(to, &last))
        return 0;
    first = first < 0 ? KW_MAX(first + count, 0) : first;
    last = last < 0 ? last + count : KW_MIN(last, count - 1);
    return last < first ? 0 : last - first + 1;
}

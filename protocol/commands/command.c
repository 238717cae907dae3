#include "protocol/commands/command.h"

/* The shorthand of table.def. */
#define R KW_READS
#define W KW_WRITES
#define SAME (KW_READS | KW_REPEATABLE)
#define SHORT KW_SHORT_REPLY
#define BLOCKS KW_MAY_BLOCK
#define SESSION KW_SESSION
#define PARENT KW_HAS_SUBCOMMANDS
#define KEYS(of, first, last, step) \
    .type = KW_TYPE_##of, .first_key = (first), .last_key = (last), .key_step = (step)
#define KEY(of) KEYS(of, 1, 1, 1)
#define SYNTAX(name) .syntax = KW_SYNTAX_##name
#define NUMKEYS(at) SYNTAX(NUMKEYS), .numkeys_at = (at)
#define TYPE(of) .type = KW_TYPE_##of
#define STORES(kind, at) .stores = {KW_STORES_##kind, at, 1, 0, false}
#define STORES_EACH(kind, first, width, skip) .stores = {KW_STORES_##kind, first, width, skip, true}
#define EFFECT(name) .effect = KW_EFFECT_##name
#define RETURNS(name) .returns = KW_RETURNS_##name

static const struct kw_command commands[KW_CMD_COUNT] = {
    {.name = "unknown", .id = KW_CMD_UNKNOWN, .arity = -1, .flags = KW_SESSION | KW_UNTRUSTED},
    {.name = "learned", .id = KW_CMD_LEARNED, .arity = -1},
#define KW_COMMAND(row, text, count, ...) \
    {.name = (text), .id = KW_CMD_##row, .arity = (count), .flags = __VA_ARGS__},
#include "protocol/commands/table.def"
};

static const char *const type_names[] = {
    [KW_TYPE_ANY] = "none",      [KW_TYPE_STRING] = "string", [KW_TYPE_HASH] = "hash",
    [KW_TYPE_LIST] = "list",     [KW_TYPE_SET] = "set",       [KW_TYPE_ZSET] = "zset",
    [KW_TYPE_STREAM] = "stream", [KW_TYPE_ARRAY] = "array",   [KW_TYPE_VECTORSET] = "vectorset",
};

enum {
    INDEX_BITS = 11,
    INDEX_SIZE = 1 << INDEX_BITS
};

#define LOWER_CASE 0x2020202020202020ULL

/* An open-addressed index. A name of up to eight bytes is compared as one word. */
static struct name_slot {
    uint64_t word;    /* in lower case */
    uint64_t letters; /* the case bit of each byte that is a letter */
    uint16_t id, parent;
    uint8_t len, name_at;
} by_name[INDEX_SIZE];

/* Holds every byte of a short name, and the first eight of a longer one. */
static inline uint64_t pack(struct kw_str name)
{
    const unsigned char *bytes = (const unsigned char *)name.ptr;
    if (name.len < 4)
        return name.len ? bytes[0] | bytes[name.len / 2] << 8 | bytes[name.len - 1] << 16 : 0;
    uint32_t head;
    uint32_t tail;
    memcpy(&head, bytes, 4);
    memcpy(&tail, bytes + KW_MIN(name.len, 8) - 4, 4);
    return (uint64_t)tail << 32 | head;
}

static inline size_t home(uint64_t word, size_t len, unsigned parent)
{
    uint64_t mixed = (word | LOWER_CASE) + (len << 10) + parent;
    return mixed * 0x9E3779B97F4A7C15ULL >> (64 - INDEX_BITS);
}

static inline const struct kw_command *look_up(struct kw_str name, unsigned parent)
{
    uint64_t word = pack(name);
    for (size_t at = home(word, name.len, parent);; at = (at + 1) % INDEX_SIZE) {
        const struct name_slot *entry = &by_name[at];
        const struct kw_command *command = &commands[entry->id];
        bool alike = (word | entry->letters) == entry->word && name.len == entry->len &&
                     parent == entry->parent;
        if (KW_LIKELY(alike && (name.len <= 8 || kw_str_is(name, command->name + entry->name_at))))
            return command;
        if (!entry->id)
            return command;
    }
}

static void add_to_index(const struct kw_command *command)
{
    struct kw_str name = kw_str_of(command->name);
    struct name_slot entry = {.id = command->id};
    if (strchr(command->name, '|'))
        entry.parent = look_up(kw_str_cut(&name, '|'), 0)->id;
    entry.word = pack(name);
    entry.len = name.len;
    entry.name_at = name.ptr - command->name;
    for (int shift = 0; shift < 64; shift += 8) {
        unsigned byte = entry.word >> shift & 0xff;
        if (byte >= 'a' && byte <= 'z')
            entry.letters |= 0x20ULL << shift;
    }
    size_t at = home(entry.word, name.len, entry.parent);
    while (by_name[at].id)
        at = (at + 1) % INDEX_SIZE;
    by_name[at] = entry;
}

/* Earlier rows get the shorter probes, so the table starts with the data commands. */
__attribute__((constructor)) static void build_index(void)
{
    for (size_t id = KW_CMD_LEARNED + 1; id < KW_CMD_COUNT; id++)
        add_to_index(&commands[id]);
}

const struct kw_command *kw_command_find(const struct kw_str *argv, uint32_t argc)
{
    const struct kw_command *command = look_up(argv[0], 0);
    if (KW_UNLIKELY(command->flags & KW_HAS_SUBCOMMANDS) && argc > 1)
        return look_up(argv[1], command->id);
    return command;
}

const struct kw_command *kw_command_get(enum kw_command_id id)
{
    return &commands[id];
}

const char *kw_key_type_name(enum kw_key_type type)
{
    return type_names[type];
}

enum kw_key_type kw_key_type_named(struct kw_str name)
{
    for (size_t type = 0; type < KW_COUNT(type_names); type++)
        if (kw_str_is(name, type_names[type]))
            return (enum kw_key_type)type;
    return KW_TYPE_ANY;
}

#include "policy/heat/copy.h"

#include "policy/rules/acl.h"
#include "policy/rules/glob.h"
#include "protocol/info.h"
#include "protocol/reply.h"
#include "protocol/slot.h"
#include "protocol/write.h"

#include <inttypes.h>
#include <stdio.h>

enum {
    PIECE_BYTES = 64 * 1024,
    PIECE_ELEMENTS = 256
};

static const struct type_commands {
    const char *length, *fetch, *store;
    bool scans;
} type_commands_of[] = {
    [KW_TYPE_STRING] = {"strleN", "getrangE", "APPEND", false},
    [KW_TYPE_LIST] = {"lleN", "lrangE", "RPUSH", false},
    [KW_TYPE_HASH] = {"hleN", "hscaN", "HSET", true},
    [KW_TYPE_SET] = {"scarD", "sscaN", "SADD", true},
    [KW_TYPE_ZSET] = {"zcarD", "zscaN", "ZADD", true},
};

void kw_copy_name(struct kw_buf *name, struct kw_str key, uint64_t generation, uint32_t index,
                  int slot)
{
    kw_buf_printf(name, KW_HIDDEN_MARK "copy:1:%" PRIx64 "-%u:", generation, index);
    if (slot >= 0 && !kw_name_pin(name, (uint16_t)slot))
        name->failed = true;
    kw_buf_add(name, key);
}

bool kw_copy_supports(enum kw_key_type type)
{
    return type < KW_COUNT(type_commands_of) && type_commands_of[type].length;
}

void kw_copy_measure_write(struct kw_buf *out, const struct kw_copy_walk *walk)
{
    KW_WRITE_COMMAND(out, kw_str_of(type_commands_of[walk->type].length), walk->key);
    KW_WRITE_COMMAND(out, KW_STR("memorY"), KW_STR("USAGE"), walk->key);
}

bool kw_copy_measure_read(struct kw_copy_walk *walk, struct kw_str replies)
{
    struct kw_value length = kw_value_next(&replies), bytes = kw_value_next(&replies);
    if (length.type != ':' || bytes.type != ':')
        return false;
    walk->length = length.number;
    walk->bytes = bytes.number;
    int64_t fitting = PIECE_BYTES / (walk->bytes / KW_MAX(walk->length, 1) + 1) + 1;
    walk->stride = walk->type == KW_TYPE_STRING ? PIECE_BYTES : KW_MIN(fitting, PIECE_ELEMENTS);
    memcpy(walk->cursor, "0", 2);
    return true;
}

int64_t kw_copy_most_bytes(const struct kw_copy_walk *walk)
{
    /* A number takes more room as text than in a compact encoding. */
    int64_t text = walk->type == KW_TYPE_STRING ? 0 : 32 * walk->length;
    return 2 * walk->bytes + text + PIECE_BYTES;
}

void kw_copy_fetch_write(struct kw_buf *out, const struct kw_copy_walk *walk)
{
    const struct type_commands *type_commands = &type_commands_of[walk->type];
    kw_write_array(out, type_commands->scans ? 5 : 4);
    kw_write_word(out, type_commands->fetch);
    kw_write_bulk(out, walk->key);
    if (type_commands->scans) {
        kw_write_word(out, walk->cursor);
        kw_write_word(out, "COUNT");
        kw_write_bulk_int(out, walk->stride);
    } else {
        kw_write_bulk_int(out, walk->offset);
        kw_write_bulk_int(out, walk->offset + walk->stride - 1);
    }
}

static int64_t add_elements(struct kw_copy_walk *walk, struct kw_buf *arguments,
                            struct kw_value list)
{
    bool scored = walk->type == KW_TYPE_ZSET;
    if (list.type != '*')
        return -1;
    for (int64_t i = 0; i < list.number; i += 1 + scored) {
        struct kw_str element = kw_value_next(&list.items).text;
        if (scored)
            kw_write_bulk(arguments, kw_value_next(&list.items).text);
        kw_write_bulk(arguments, element);
        walk->largest = KW_MAX(walk->largest, element.len);
    }
    return list.number;
}

int64_t kw_copy_fetch_read(struct kw_copy_walk *walk, struct kw_str reply, struct kw_buf *arguments)
{
    struct kw_value value = kw_value_of(reply);
    if (type_commands_of[walk->type].scans) {
        struct kw_str cursor = kw_value_next(&value.items).text;
        if (value.type != '*' || !cursor.len || cursor.len >= sizeof walk->cursor)
            return -1;
        snprintf(walk->cursor, sizeof walk->cursor, "%.*s", (int)cursor.len, cursor.ptr);
        walk->ended = kw_str_is(cursor, "0");
        return add_elements(walk, arguments, kw_value_of(value.items));
    }
    walk->offset += walk->stride;
    walk->ended = walk->offset >= walk->length;
    if (walk->type == KW_TYPE_LIST)
        return add_elements(walk, arguments, value);
    kw_write_bulk(arguments, value.text);
    return value.type == '$' ? 1 : -1;
}

void kw_copy_renew_write(struct kw_buf *out, struct kw_str name)
{
    kw_write_array(out, 3);
    kw_write_word(out, "PEXPIRE");
    kw_write_bulk(out, name);
    kw_write_bulk_int(out, KW_COPY_LEASE_MS);
}

void kw_copy_store_write(struct kw_buf *out, const struct kw_copy_walk *walk, struct kw_str name,
                         struct kw_str arguments, int64_t count)
{
    const struct type_commands *type_commands = &type_commands_of[walk->type];
    KW_WRITE_COMMAND(out, KW_STR("multI"));
    kw_write_array(out, 2 + (size_t)count);
    /* A scan may find nothing in a step. */
    kw_write_word(out, count ? type_commands->store : "EXISTS");
    kw_write_bulk(out, name);
    kw_buf_add(out, arguments);
    kw_copy_renew_write(out, name);
    KW_WRITE_COMMAND(out, kw_str_of(type_commands->length), name);
    KW_WRITE_COMMAND(out, KW_STR("exeC"));
}

int64_t kw_copy_store_read(struct kw_str replies)
{
    struct kw_value value = kw_value_last(replies);
    if (value.type != '*' || kw_first_error(value.items).len)
        return -1;
    value = kw_value_last(value.items);
    return value.type == ':' ? value.number : -1;
}

bool kw_copy_fits(struct kw_str info, int64_t bytes)
{
    int64_t used = kw_info_number(info, "used_memory");
    int64_t most = kw_info_number(info, "maxmemory");
    if (!most)
        most = kw_info_number(info, "total_system_memory");
    return used && (!most || used + bytes <= most / 10 * 8);
}

bool kw_copy_is_exposed(struct kw_str users, struct kw_str name, struct kw_str key)
{
    struct kw_acl_walk walk = kw_acl_walk_of(users);
    for (struct kw_str pattern; (pattern = kw_acl_next_non_matching(&walk, key)).len;)
        if (kw_glob_match(pattern, name))
            return true;
    return false;
}

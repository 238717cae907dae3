#include "policy/bigkeys/archive.h"

#include <zlib.h>

#define SIGNATURE KW_STR("keyweir-snapshot")

static const char *const change_names[] = {"unchanged", "changed", "unwatched"};

static const char *const record_names[] = {"add",      "front",   "field-ttl", "group",
                                           "consumer", "pending", "ids",       "idmp"};

/* A record has `fixed` items, and then any number of groups of `width`. In a command, K is the key,
 * a digit is that fixed item, * is the rest, and = is left off the front of a word. */
static const struct record_shape {
    enum kw_record_kind kind;
    enum kw_key_type type;
    uint8_t fixed, width;
    const char *command;
} shapes[] = {
    {KW_RECORD_ADD, KW_TYPE_STRING, 1, 0, "APPEND K 0"},
    {KW_RECORD_ADD, KW_TYPE_HASH, 0, 2, "HSET K *"},
    {KW_RECORD_ADD, KW_TYPE_SET, 0, 1, "SADD K *"},
    {KW_RECORD_ADD, KW_TYPE_ZSET, 0, 2, "ZADD K *"},
    {KW_RECORD_ADD, KW_TYPE_LIST, 0, 1, "RPUSH K *"},
    {KW_RECORD_FRONT, KW_TYPE_LIST, 0, 1, "LPUSH K *"},
    {KW_RECORD_ADD, KW_TYPE_STREAM, 1, 2, "XADD K 0 *"},
    {KW_RECORD_FIELD_TTL, KW_TYPE_HASH, 2, 0, "HPEXPIRE K 1 FIELDS =1 0"},
    {KW_RECORD_GROUP, KW_TYPE_STREAM, 3, 0, "XGROUP CREATE K 0 1 MKSTREAM ENTRIESREAD 2"},
    {KW_RECORD_CONSUMER, KW_TYPE_STREAM, 2, 0, "XGROUP CREATECONSUMER K 0 1"},
    {KW_RECORD_PENDING, KW_TYPE_STREAM, 5, 0, "XCLAIM K 0 1 =0 2 IDLE 3 RETRYCOUNT 4 FORCE JUSTID"},
    {KW_RECORD_IDS, KW_TYPE_STREAM, 3, 0, "XSETID K 0 ENTRIESADDED 1 MAXDELETEDID 2"},
    {KW_RECORD_IDMP, KW_TYPE_STREAM, 2, 0, "XCFGSET K IDMP-DURATION 0 IDMP-MAXSIZE 1"},
};

enum {
    MOST_FIXED = 5,
    IDLE_ITEM = 3,       /* of a pending entry; -1 if its consumer has given it back */
    RECORD_ELEMENTS = 64 /* so that a restore can choose the size of its batches */
};

bool kw_archive_takes(enum kw_key_type type)
{
    for (size_t i = 0; i < KW_COUNT(shapes); i++)
        if (shapes[i].type == type)
            return true;
    return false;
}

void kw_record_start(struct kw_buf *out, enum kw_record_kind kind, size_t items)
{
    kw_write_array(out, 1 + items);
    kw_write_word(out, record_names[kind]);
}

static void add_entry(struct kw_buf *out, struct kw_value entry)
{
    struct kw_str id = kw_value_next(&entry.items).raw;
    struct kw_value fields = kw_value_next(&entry.items);
    kw_record_start(out, KW_RECORD_ADD, 1 + (size_t)fields.number);
    kw_buf_add(out, id);
    kw_buf_add(out, fields.items);
}

uint64_t kw_records_add(struct kw_buf *out, enum kw_record_kind kind, enum kw_key_type type,
                        struct kw_value items)
{
    size_t width = type == KW_TYPE_HASH || type == KW_TYPE_ZSET ? 2 : 1;
    uint64_t count = (uint64_t)items.number / width;
    for (uint64_t i = 0; i < count; i++) {
        struct kw_value first = kw_value_next(&items.items);
        struct kw_str second = width > 1 ? kw_value_next(&items.items).raw : KW_STR("");
        if (type == KW_TYPE_STREAM) {
            add_entry(out, first);
            continue;
        }
        if (i % RECORD_ELEMENTS == 0)
            kw_record_start(out, kind, width * KW_MIN(count - i, RECORD_ELEMENTS));
        kw_buf_add(out, type == KW_TYPE_ZSET ? second : first.raw);
        kw_buf_add(out, type == KW_TYPE_ZSET ? first.raw : second);
    }
    return count;
}

static bool is_all_bulks(struct kw_value record)
{
    int64_t count = 0;
    while (record.items.len && kw_value_next(&record.items).type == '$')
        count++;
    return record.type == '*' && count && count == record.number && !record.items.len;
}

static const struct record_shape *shape_of(struct kw_str name, enum kw_key_type type, int64_t items)
{
    for (const struct record_shape *shape = shapes; shape < shapes + KW_COUNT(shapes); shape++) {
        int64_t rest = items - shape->fixed;
        if (shape->type == type && kw_str_equal(name, kw_str_of(record_names[shape->kind])))
            return (shape->width ? rest > 0 && rest % shape->width == 0 : !rest) ? shape : NULL;
    }
    return NULL;
}

/* A record taken apart. */
struct record {
    const struct record_shape *shape; /* NULL if it has none */
    struct kw_str fixed[MOST_FIXED];
    struct kw_value rest;
};

static struct record parse(struct kw_value value, enum kw_key_type type)
{
    struct record record = {.shape =
                                shape_of(kw_value_next(&value.items).text, type, value.number - 1)};
    size_t fixed = record.shape ? record.shape->fixed : 0;
    for (size_t i = 0; i < fixed; i++)
        record.fixed[i] = kw_value_next(&value.items).text;
    record.rest =
        (struct kw_value){.number = value.number - 1 - (int64_t)fixed, .items = value.items};
    return record;
}

static void write_command(struct kw_buf *out, const char *command, struct kw_str key,
                          const struct record *record)
{
    size_t words = 0;
    for (struct kw_str left = kw_str_of(command); left.len; kw_str_cut(&left, ' '))
        words += left.ptr[0] == '*' ? (size_t)record->rest.number : 1;
    kw_write_array(out, words);
    for (struct kw_str left = kw_str_of(command); left.len;) {
        struct kw_str word = kw_str_cut(&left, ' ');
        if (word.len > 1)
            kw_write_bulk(out, kw_str_skip(word, word.ptr[0] == '='));
        else if (word.ptr[0] == '*')
            kw_buf_add(out, record->rest.items);
        else
            kw_write_bulk(out, word.ptr[0] == 'K' ? key : record->fixed[word.ptr[0] - '0']);
    }
}

static const char *command_of(const struct record *record)
{
    if (record->shape->kind == KW_RECORD_PENDING && kw_str_is(record->fixed[IDLE_ITEM], "-1"))
        return "XNACK K 0 FAIL IDS =1 2 RETRYCOUNT 4 FORCE";
    return record->shape->command;
}

int64_t kw_record_apply(struct kw_buf *out, struct kw_value value, enum kw_key_type type,
                        struct kw_str key)
{
    struct record record = parse(value, type);
    if (!record.shape || !is_all_bulks(value))
        return -1;
    if (out)
        write_command(out, command_of(&record), key, &record);
    if (record.shape->kind > KW_RECORD_FRONT)
        return 0;
    if (type == KW_TYPE_STRING)
        return (int64_t)record.fixed[0].len;
    return type == KW_TYPE_STREAM ? 1 : record.rest.number / record.shape->width;
}

bool kw_record_is(struct kw_value record, enum kw_record_kind kind)
{
    return kw_str_equal(kw_value_of(record.items).text, kw_str_of(record_names[kind]));
}

/* Redis packs integers into a few bytes, and a stream's entries share their field names. */
uint64_t kw_record_weight(struct kw_value value, enum kw_key_type type)
{
    struct record record = parse(value, type);
    if (!record.shape || record.shape->kind > KW_RECORD_FRONT)
        return 0;
    uint64_t weight = type == KW_TYPE_STRING ? record.fixed[0].len : 0;
    for (size_t i = 0; record.rest.items.len; i++) {
        struct kw_str item = kw_value_next(&record.rest.items).text;
        int64_t number;
        bool packed = (i % 2 == 0 && (type == KW_TYPE_STREAM || type == KW_TYPE_ZSET)) ||
                      kw_str_to_int(item, &number);
        weight += packed ? 1 : item.len;
    }
    return weight;
}

bool kw_record_goes_ahead(struct kw_value record, enum kw_record_kind *kind)
{
    const struct record_shape *shape = parse(record, KW_TYPE_STREAM).shape;
    *kind = shape ? shape->kind : KW_RECORD_ADD;
    return (*kind == KW_RECORD_GROUP || *kind == KW_RECORD_PENDING) && is_all_bulks(record);
}

uint32_t kw_record_apply_ahead(struct kw_buf *out, struct kw_value value, struct kw_str key)
{
    struct record record = parse(value, KW_TYPE_STREAM);
    if (!record.shape || record.shape->kind != KW_RECORD_PENDING)
        return kw_record_apply(out, value, KW_TYPE_STREAM, key) >= 0;
    /* A stand-in for the entry, which leaves no trace but the claim. */
    const char *const commands[] = {"XADD K 2 =f =v", command_of(&record), "XTRIM K MAXLEN =0",
                                    "XSETID K 0-0"};
    for (size_t i = 0; i < KW_COUNT(commands); i++)
        write_command(out, commands[i], key, &record);
    return KW_COUNT(commands);
}

/* Redis 8 has cut a group's count of reads down to the entries that had been added by then. */
uint32_t kw_record_apply_again(struct kw_buf *out, struct kw_value value, struct kw_str key)
{
    struct record record = parse(value, KW_TYPE_STREAM);
    if (!record.shape || record.shape->kind != KW_RECORD_GROUP)
        return 0;
    write_command(out, "XGROUP SETID K 0 1 ENTRIESREAD 2", key, &record);
    return 1;
}

static uint32_t crc_after(uint32_t crc, struct kw_str bytes)
{
    return bytes.len ? (uint32_t)crc32_z(crc, (const Bytef *)bytes.ptr, bytes.len) : crc;
}

void kw_archive_count(struct kw_archive *archive, struct kw_str records)
{
    archive->crc = crc_after(archive->crc, records);
}

void kw_archive_write_head(struct kw_archive *archive, struct kw_buf *out, struct kw_str key)
{
    size_t before = kw_buf_len(out);
    KW_WRITE_COMMAND(out, SIGNATURE, kw_str_of(archive->has_idmp ? "2" : "1"),
                     kw_str_of(kw_key_type_name(archive->type)), key);
    kw_archive_count(archive, kw_str_skip(kw_buf_str(out), before));
}

void kw_archive_write_end(const struct kw_archive *archive, struct kw_buf *out)
{
    size_t before = kw_buf_len(out);
    kw_write_array(out, 4);
    kw_write_word(out, "end");
    kw_write_bulk_int(out, archive->ttl_ms);
    kw_write_word(out, change_names[archive->change]);
    kw_write_bulk_int(out, crc_after(archive->crc, kw_str_skip(kw_buf_str(out), before)));
}

static const char *read_head(struct kw_archive *archive, struct kw_str name, struct kw_str items)
{
    if (!kw_str_equal(name, SIGNATURE))
        return "it is not a keyweir snapshot";
    struct kw_str version = kw_value_next(&items).text;
    if (!kw_str_is(version, "1") && !kw_str_is(version, "2"))
        return "it is in a format that only a later keyweir reads";
    archive->type = kw_key_type_named(kw_value_next(&items).text);
    return kw_archive_takes(archive->type) ? NULL : "it is damaged: the type is unknown";
}

static const char *read_end(struct kw_archive *archive, struct kw_str record, struct kw_str items)
{
    bool has_ttl = kw_str_to_int(kw_value_next(&items).text, &archive->ttl_ms);
    struct kw_str change = kw_value_next(&items).text;
    for (size_t i = 0; i < KW_COUNT(change_names); i++)
        if (kw_str_is(change, change_names[i]))
            archive->change = (enum kw_key_change)i;
    kw_archive_count(archive, (struct kw_str){record.ptr, record.len - items.len});
    int64_t crc;
    archive->ended = true;
    return has_ttl && kw_str_to_int(kw_value_next(&items).text, &crc) && crc == archive->crc
               ? NULL
               : "it is damaged: the checksum is wrong";
}

const char *kw_archive_read(struct kw_archive *archive, struct kw_str record, bool *content)
{
    struct kw_value value = kw_value_of(record);
    struct kw_str items = value.items;
    struct kw_str name = kw_value_next(&items).text;
    *content = false;
    if (archive->ended)
        return "it is damaged: it goes on after its end";
    if (archive->type && kw_str_equal(name, KW_STR("end")))
        return read_end(archive, record, items);
    kw_archive_count(archive, record);
    if (!archive->type)
        return read_head(archive, name, items);
    *content = true;
    return value.type == '*' && shape_of(name, archive->type, value.number - 1)
               ? NULL
               : KW_MALFORMED_RECORD;
}

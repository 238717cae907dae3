#include "policy/limits/dump.h"

#include <limits.h>
#include <lzf.h>
#include <stdlib.h>

enum {
    TRAILER_SIZE = 10, /* the format's version and a checksum */
    FIRST_VALKEY_VERSION = 80,
    LZF_MOST_GAIN = 88,
    MOST_INFLATED = 64 << 20,
    PLAIN_NODE = 1,
};

enum shape {
    SHAPE_UNKNOWN,
    SHAPE_STRING,
    SHAPE_TABLE, /* a count, then each element's strings */
    SHAPE_PACK,  /* one string that packs them all */
    SHAPE_NODES, /* a count of such strings */
    SHAPE_STREAM,
};

enum packing {
    LISTPACK,
    ZIPLIST,
    INTSET
};

static const struct format {
    enum kw_key_type type;
    enum shape shape;
    uint8_t width; /* strings for one element */
    enum packing packing;
    uint8_t header, after_each; /* bytes of deadlines and scores */
    bool number_before_each;
} formats[] = {
    [0] = {KW_TYPE_STRING, .shape = SHAPE_STRING},
    [1] = {KW_TYPE_LIST, SHAPE_TABLE, .width = 1},
    [2] = {KW_TYPE_SET, SHAPE_TABLE, .width = 1},
    [4] = {KW_TYPE_HASH, SHAPE_TABLE, .width = 2},
    [5] = {KW_TYPE_ZSET, SHAPE_TABLE, 1, .after_each = 8},
    [10] = {KW_TYPE_LIST, SHAPE_PACK, 1, .packing = ZIPLIST},
    [11] = {KW_TYPE_SET, SHAPE_PACK, 1, .packing = INTSET},
    [12] = {KW_TYPE_ZSET, SHAPE_PACK, 2, .packing = ZIPLIST},
    [13] = {KW_TYPE_HASH, SHAPE_PACK, 2, .packing = ZIPLIST},
    [14] = {KW_TYPE_LIST, SHAPE_NODES, 1, .packing = ZIPLIST},
    [15] = {KW_TYPE_STREAM, .shape = SHAPE_STREAM},
    [16] = {KW_TYPE_HASH, SHAPE_PACK, .width = 2},
    [17] = {KW_TYPE_ZSET, SHAPE_PACK, .width = 2},
    [18] = {KW_TYPE_LIST, SHAPE_NODES, 1, .number_before_each = true},
    [19] = {KW_TYPE_STREAM, .shape = SHAPE_STREAM},
    [20] = {KW_TYPE_SET, SHAPE_PACK, .width = 1},
    [21] = {KW_TYPE_STREAM, .shape = SHAPE_STREAM},
    [22] = {KW_TYPE_HASH, SHAPE_TABLE, 2, .number_before_each = true},
    [23] = {KW_TYPE_HASH, SHAPE_PACK, .width = 3},
    [24] = {KW_TYPE_HASH, SHAPE_TABLE, 2, .header = 8, .number_before_each = true},
    [25] = {KW_TYPE_HASH, SHAPE_PACK, 3, .header = 8},
    [26] = {KW_TYPE_STREAM, .shape = SHAPE_STREAM},
    [27] = {KW_TYPE_STREAM, .shape = SHAPE_STREAM},
};

/* From 22 on, Valkey numbers its formats by itself. */
static const struct format valkey_hash = {KW_TYPE_HASH, SHAPE_TABLE, 2, .after_each = 8};

/* Past the end it reads zeros, and stays `broken`. */
struct rdb_reader {
    struct kw_str rest;
    bool broken;
};

static struct kw_str take(struct rdb_reader *reader, uint64_t count)
{
    if (count > reader->rest.len || reader->broken) {
        reader->broken = true;
        return KW_STR("");
    }
    struct kw_str taken = {reader->rest.ptr, count};
    reader->rest = kw_str_skip(reader->rest, count);
    return taken;
}

static uint64_t take_big_endian(struct rdb_reader *reader, size_t count)
{
    struct kw_str bytes = take(reader, count);
    uint64_t number = 0;
    for (size_t at = 0; at < bytes.len; at++)
        number = number << 8 | (unsigned char)bytes.ptr[at];
    return number;
}

static uint64_t take_little_endian(struct rdb_reader *reader, size_t count)
{
    return __builtin_bswap64(take_big_endian(reader, count) << (64 - 8 * count));
}

static unsigned take_byte(struct rdb_reader *reader)
{
    return take_big_endian(reader, 1);
}

/* Ziplists spell a string's length in the same way. */
static uint64_t finish_length(struct rdb_reader *reader, unsigned first)
{
    if (first < 0x40)
        return first;
    if (first < 0x80)
        return (first & 0x3f) << 8 | take_byte(reader);
    reader->broken |= first > 0x81;
    return take_big_endian(reader, first == 0x80 ? 4 : 8);
}

static uint64_t take_length(struct rdb_reader *reader)
{
    return finish_length(reader, take_byte(reader));
}

struct string {
    struct kw_str stored;
    uint64_t len;
    bool compressed;
};

static struct string take_string(struct rdb_reader *reader)
{
    unsigned first = take_byte(reader);
    struct string string = {.compressed = first == 0xc3};
    if (string.compressed) {
        uint64_t stored = take_length(reader);
        uint64_t claimed = take_length(reader);
        string.stored = take(reader, stored);
        string.len = KW_MIN(claimed, string.stored.len * LZF_MOST_GAIN);
        return string;
    }
    bool is_integer = first >= 0xc0 && first <= 0xc2;
    string.stored = take(reader, is_integer ? 1U << (first - 0xc0) : finish_length(reader, first));
    string.len = string.stored.len;
    return string;
}

/* Returns the bytes written. Damaged data counts as far as it goes. liblzf does not say how far
 * that is, so it inflates again over a filling, and what is left of the filling is cut off. */
static size_t inflate_lzf(struct kw_str stored, char *out, size_t room)
{
    if (!stored.len) /* liblzf reads a first byte in any case */
        return 0;
    unsigned stored_len = KW_MIN(stored.len, UINT_MAX);
    size_t len = lzf_decompress(stored.ptr, stored_len, out, room);
    if (len)
        return len;
    memset(out, 0xff, room);
    lzf_decompress(stored.ptr, stored_len, out, room);
    while (room && out[room - 1] == '\xff')
        room--;
    return room;
}

/* These two pass over one entry, whose first byte has been read, and return its data's length. */

static uint64_t skip_listpack_entry(struct rdb_reader *pack, unsigned first)
{
    static const uint8_t integer_sizes[16] = {[1] = 2, [2] = 3, [3] = 4, [4] = 8};
    size_t before = pack->rest.len + 1;
    uint64_t len;
    if (first < 0xc0)
        len = first < 0x80 ? 0 : first & 0x3f;
    else if (first < 0xf0)
        len = first < 0xe0 ? 1 : (first & 15) << 8 | take_byte(pack);
    else
        len = first == 0xf0 ? take_little_endian(pack, 4) : integer_sizes[first & 15];
    len = take(pack, len).len;
    size_t size = before - pack->rest.len;
    take(pack, 1 + (size > 127) + (size >= 16383) + (size >= 2097151) + (size >= 268435455));
    return len;
}

static uint64_t skip_ziplist_entry(struct rdb_reader *pack, unsigned first)
{
    static const uint8_t integer_sizes[64] = {
        [0x00] = 2, [0x10] = 4, [0x20] = 8, [0x30] = 3, [0x3e] = 1};
    take(pack, first == 0xfe ? 4 : 0);
    unsigned encoding = take_byte(pack);
    return take(pack,
                encoding < 0xc0 ? finish_length(pack, encoding) : integer_sizes[encoding & 0x3f])
        .len;
}

static uint64_t count_entries(struct kw_str bytes, enum packing packing, struct kw_dump *dump)
{
    struct rdb_reader pack = {.rest = bytes};
    if (packing == INTSET) {
        take(&pack, 4);
        return take_little_endian(&pack, 4);
    }
    take(&pack, packing == ZIPLIST ? 10 : 6);
    uint64_t entries = 0;
    for (unsigned first; (first = take_byte(&pack)) != 0xff && !pack.broken; entries++) {
        uint64_t len = packing == ZIPLIST ? skip_ziplist_entry(&pack, first)
                                          : skip_listpack_entry(&pack, first);
        dump->largest_item = KW_MAX(dump->largest_item, len);
    }
    return entries;
}

static void add_item(struct kw_dump *dump, uint64_t len)
{
    dump->bytes += len;
    dump->largest_item = KW_MAX(dump->largest_item, len);
}

/* Returns the number of entries. A pack too large to inflate counts as one item. */
static uint64_t read_pack(struct rdb_reader *reader, enum packing packing, struct kw_dump *dump)
{
    struct string pack = take_string(reader);
    if (!pack.compressed) {
        dump->bytes += pack.len;
        return count_entries(pack.stored, packing, dump);
    }
    char *plain = pack.len <= MOST_INFLATED ? malloc(pack.len + 1) : NULL;
    if (!plain) {
        add_item(dump, pack.len);
        return 1;
    }
    dump->bytes += pack.len;
    struct kw_str inflated = {plain, inflate_lzf(pack.stored, plain, pack.len)};
    uint64_t entries = count_entries(inflated, packing, dump);
    free(plain);
    return entries;
}

static void read_table(struct rdb_reader *reader, const struct format *format, struct kw_dump *dump)
{
    for (uint64_t left = take_length(reader); left && !reader->broken; left--) {
        if (format->number_before_each)
            take_length(reader);
        for (int i = 0; i < format->width; i++)
            add_item(dump, take_string(reader).len);
        take(reader, format->after_each);
        dump->elements++;
    }
}

static void read_nodes(struct rdb_reader *reader, const struct format *format, struct kw_dump *dump)
{
    for (uint64_t left = take_length(reader); left && !reader->broken; left--) {
        if (format->number_before_each && take_length(reader) == PLAIN_NODE) {
            add_item(dump, take_string(reader).len);
            dump->elements++;
        } else {
            dump->elements += read_pack(reader, format->packing, dump);
        }
    }
}

static void read_stream(struct rdb_reader *reader, struct kw_dump *dump)
{
    for (uint64_t left = take_length(reader); left && !reader->broken; left--) {
        take_string(reader); /* the node's first id */
        read_pack(reader, LISTPACK, dump);
    }
    dump->elements = take_length(reader);
}

static const struct format *format_of(unsigned code, struct kw_str trailer)
{
    static const struct format unknown;
    if (code >= 22 &&
        take_little_endian(&(struct rdb_reader){.rest = trailer}, 2) >= FIRST_VALKEY_VERSION)
        return code == 22 ? &valkey_hash : &unknown;
    return code < KW_COUNT(formats) ? &formats[code] : &unknown;
}

struct kw_dump kw_dump_read(struct kw_str payload)
{
    if (payload.len <= TRAILER_SIZE)
        return (struct kw_dump){0};
    struct rdb_reader reader = {.rest = {payload.ptr, payload.len - TRAILER_SIZE}};
    const struct format *format =
        format_of(take_byte(&reader), kw_str_skip(payload, payload.len - TRAILER_SIZE));
    struct kw_dump dump = {.type = format->type};
    take(&reader, format->header);
    switch (format->shape) {
    case SHAPE_UNKNOWN:
        dump.bytes = payload.len;
        break;
    case SHAPE_STRING:
        dump.bytes = take_string(&reader).len;
        break;
    case SHAPE_TABLE:
        read_table(&reader, format, &dump);
        break;
    case SHAPE_PACK:
        dump.elements = read_pack(&reader, format->packing, &dump) / format->width;
        break;
    case SHAPE_NODES:
        read_nodes(&reader, format, &dump);
        break;
    case SHAPE_STREAM:
        read_stream(&reader, &dump);
        break;
    }
    return dump;
}

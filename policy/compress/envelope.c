#include "policy/compress/envelope.h"

#include "protocol/write.h"

#include <ctype.h>
#include <openssl/sha.h>
#include <stdlib.h>
#define ZLIB_CONST
#include <zlib.h>

#define PLAIN KW_STR("1s")
#define DEFLATED KW_STR("1z")

enum {
    MAGIC_LEN = sizeof KW_ENVELOPE_MAGIC - 1,
    PLAIN_HEADER = KW_SEAL_LEN + 2,
    DEFLATED_HEADER = PLAIN_HEADER + 4,
    LONGEST_NUMBER = 5 * 1024, /* that Redis reads as a float */
    MOST_RATIO = 1032,         /* that deflate can reach */
    TRIAL = 128 * 1024
};

/* SHA-1, since a script in Redis can work out nothing else. */
void kw_seal_of(struct kw_str key, char seal[KW_SEAL_LEN])
{
    unsigned char digest[SHA_DIGEST_LENGTH];
    SHA1((const unsigned char *)key.ptr, key.len, digest);
    memcpy(seal, KW_ENVELOPE_MAGIC, MAGIC_LEN);
    for (int i = 0; i < KW_SEAL_LEN - MAGIC_LEN; i++)
        seal[MAGIC_LEN + i] = "0123456789abcdef"[digest[i / 2] >> (i % 2 ? 0 : 4) & 15];
}

bool kw_envelope_is_for(struct kw_str key, struct kw_str stored)
{
    char seal[KW_SEAL_LEN];
    if (!kw_str_starts(stored, KW_STR(KW_ENVELOPE_MAGIC)))
        return false;
    kw_seal_of(key, seal);
    return kw_str_starts(stored, (struct kw_str){seal, sizeof seal});
}

void kw_codec_free(struct kw_codec *codec)
{
    deflateEnd(codec->deflater);
    inflateEnd(codec->inflater);
    free(codec->deflater);
    free(codec->inflater);
    *codec = (struct kw_codec){0};
}

static z_stream *fresh_deflater(struct kw_codec *codec)
{
    if (!codec->deflater)
        codec->deflater = calloc(1, sizeof(z_stream));
    z_stream *stream = codec->deflater;
    return deflateReset(stream) && deflateInit(stream, Z_DEFAULT_COMPRESSION) ? NULL : stream;
}

static z_stream *fresh_inflater(struct kw_codec *codec)
{
    if (!codec->inflater)
        codec->inflater = calloc(1, sizeof(z_stream));
    z_stream *stream = codec->inflater;
    return inflateReset(stream) && inflateInit(stream) ? NULL : stream;
}

static void aim(z_stream *stream, struct kw_str input, char *output, size_t room)
{
    stream->next_in = (const Bytef *)input.ptr;
    stream->avail_in = (uInt)input.len;
    stream->next_out = (Bytef *)output;
    stream->avail_out = (uInt)room;
}

/* Returns the size, or 0 if it needs more room. */
static size_t deflate_into(struct kw_codec *codec, struct kw_str value, char *output, size_t room)
{
    z_stream *stream = fresh_deflater(codec);
    if (!stream)
        return 0;
    aim(stream, value, output, room);
    return deflate(stream, Z_FINISH) == Z_STREAM_END ? stream->total_out : 0;
}

static bool is_number(struct kw_str value)
{
    char text[LONGEST_NUMBER + 1], *end;
    if (value.len > LONGEST_NUMBER || !strchr("+-.0123456789", value.ptr[0]))
        return false;
    *(char *)mempcpy(text, value.ptr, value.len) = 0;
    (void)strtold(text, &end);
    return !*end;
}

static void add_header(struct kw_buf *out, struct kw_str key, struct kw_str method)
{
    char seal[KW_SEAL_LEN];
    kw_seal_of(key, seal);
    kw_buf_add(out, (struct kw_str){seal, sizeof seal});
    kw_buf_add(out, method);
}

bool kw_envelope_deflate(struct kw_codec *codec, struct kw_buf *out, struct kw_str key,
                         struct kw_str value, uint64_t most)
{
    if (value.len < KW_LEAST_DEFLATED || value.len > KW_MOST_DEFLATED || most <= DEFLATED_HEADER ||
        kw_str_starts(value, KW_STR("HYLL")) || is_number(value))
        return false;
    size_t room = KW_MIN(value.len - value.len / 8, most) - DEFLATED_HEADER;
    char *space = kw_buf_reserve(out, DEFLATED_HEADER + room + 1);
    if (!space)
        return false;
    /* Images and archives are the usual large values, and a trial saves deflating all of one. */
    space += DEFLATED_HEADER;
    struct kw_str middle = {value.ptr + value.len / 2, TRIAL};
    if (room > 8 * TRIAL && !deflate_into(codec, middle, space, TRIAL - TRIAL / 32))
        return false;
    size_t size = deflate_into(codec, value, space, room);
    if (!size)
        return false;
    add_header(out, key, DEFLATED);
    for (int shift = 24; shift >= 0; shift -= 8)
        out->data[out->tail++] = (char)(value.len >> shift);
    out->tail += size;
    return true;
}

void kw_envelope_start_plain(struct kw_buf *out, struct kw_str key)
{
    add_header(out, key, PLAIN);
}

static bool has_method(struct kw_str head, struct kw_str method)
{
    return head.len >= PLAIN_HEADER && kw_str_starts(kw_str_skip(head, KW_SEAL_LEN), method);
}

bool kw_envelope_is_deflated(struct kw_str head)
{
    return has_method(head, DEFLATED);
}

static bool has_header(struct kw_str bytes)
{
    if (!has_method(bytes, PLAIN) && !has_method(bytes, DEFLATED))
        return false;
    for (size_t at = MAGIC_LEN; at < KW_SEAL_LEN; at++)
        if (!isxdigit((unsigned char)bytes.ptr[at]))
            return false;
    return true;
}

struct kw_str kw_envelope_find(struct kw_str bytes)
{
    for (const char *found;
         bytes.len && (found = memmem(bytes.ptr, bytes.len, KW_ENVELOPE_MAGIC, MAGIC_LEN));
         bytes = kw_str_skip(bytes, MAGIC_LEN)) {
        bytes = kw_str_skip(bytes, (size_t)(found - bytes.ptr));
        if (has_header(bytes))
            return bytes;
    }
    return KW_STR("");
}

void kw_head_ask(struct kw_buf *out, struct kw_str key)
{
    KW_WRITE_COMMAND(out, KW_STR("GETRANGE"), key, KW_STR("0"), KW_STR("15"));
}

int64_t kw_envelope_length(struct kw_str head, size_t stored_len)
{
    if (has_method(head, PLAIN))
        return (int64_t)stored_len - PLAIN_HEADER;
    if (!has_method(head, DEFLATED) || head.len < DEFLATED_HEADER)
        return -1;
    uint64_t len = 0;
    for (size_t at = PLAIN_HEADER; at < DEFLATED_HEADER; at++)
        len = len << 8 | (unsigned char)head.ptr[at];
    return len <= KW_MOST_DEFLATED && len / MOST_RATIO <= stored_len ? (int64_t)len : -1;
}

bool kw_envelope_open(struct kw_codec *codec, struct kw_buf *out, struct kw_str stored)
{
    int64_t len = kw_envelope_length(stored, stored.len);
    if (has_method(stored, PLAIN)) {
        kw_buf_add(out, kw_str_skip(stored, PLAIN_HEADER));
        return !out->failed;
    }
    char *space = len < 0 ? NULL : kw_buf_reserve(out, (size_t)len);
    z_stream *stream = space ? fresh_inflater(codec) : NULL;
    if (!stream) {
        out->failed |= len >= 0;
        return false;
    }
    aim(stream, kw_str_skip(stored, DEFLATED_HEADER), space, (size_t)len);
    if (inflate(stream, Z_FINISH) != Z_STREAM_END || stream->avail_in || stream->avail_out)
        return false;
    out->tail += (size_t)len;
    return true;
}

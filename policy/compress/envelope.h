/* How a compressed string is stored. docs/compression.md describes the format.
 *
 * An envelope starts with a seal made from its key's name, so the same bytes under any other name
 * are an application's own. A value that starts with its own key's seal is put in an envelope. */
#pragma once

#include "protocol/buf.h"
#include "protocol/reply.h"

#define KW_ENVELOPE_MAGIC KW_STRING_MARK

enum {
    KW_SEAL_LEN = 16,
    KW_LEAST_DEFLATED = 64,
    KW_MOST_DEFLATED = 64 << 20 /* and so the most that one value inflates to */
};

void kw_seal_of(struct kw_str key, char seal[KW_SEAL_LEN]);

bool kw_envelope_is_for(struct kw_str key, struct kw_str stored);

/* The bytes from the first header of an envelope on, whatever its key; empty if they have none. */
struct kw_str kw_envelope_find(struct kw_str bytes);

/* Writes the command that reads as much of a value as kw_envelope_is_for needs. */
void kw_head_ask(struct kw_buf *out, struct kw_str key);

/* Keeps zlib's tables between values. Zero it first. */
struct kw_codec {
    struct z_stream_s *deflater, *inflater;
};

void kw_codec_free(struct kw_codec *codec);

/* Adds the envelope of a deflated value. Returns false, adding nothing, if that would save under an
 * eighth, pass `most` bytes, or change what INCRBYFLOAT or PFCOUNT make of it. */
bool kw_envelope_deflate(struct kw_codec *codec, struct kw_buf *out, struct kw_str key,
                         struct kw_str value, uint64_t most);

/* Adds the header of an envelope whose value follows as it is. */
void kw_envelope_start_plain(struct kw_buf *out, struct kw_str key);

bool kw_envelope_is_deflated(struct kw_str head);

/* The length of the value in an envelope of `stored_len` bytes that starts with `head`; -1 if it is
 * damaged or of an unknown version. */
int64_t kw_envelope_length(struct kw_str head, size_t stored_len);

/* Adds the value. Returns false if the envelope is damaged, or out->failed is set. */
KW_MUST_CHECK bool kw_envelope_open(struct kw_codec *codec, struct kw_buf *out,
                                    struct kw_str stored);

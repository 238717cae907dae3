/* How many elements a read returns, from ever costlier evidence: its arguments, then its keys'
 * lengths, then one question that Redis can answer in bounded time. */
#pragma once

#include "policy/limits/growth.h"

/* At most this many, by the arguments alone. 0 for a call that max-read does not judge. */
uint64_t kw_read_bound(const struct kw_call *call);

/* Whether the read takes a key of this type, and does not answer WRONGTYPE. */
bool kw_read_accepts(const struct kw_command *command, enum kw_key_type type);

/* At most this many, given the length of each key. */
uint64_t kw_read_bound_by_lengths(const struct kw_call *call, const uint64_t *lengths);

/* Writes the question, unless that bound must stand. */
bool kw_read_ask(const struct kw_call *call, const uint64_t *lengths, uint64_t limit,
                 struct kw_buf *question);

/* Exact up to limit + 1. */
uint64_t kw_read_count_by_answer(const struct kw_call *call, struct kw_str answer);

/* How a reply lays out its elements. */
enum kw_read_shape {
    KW_SHAPE_SINGLES,
    KW_SHAPE_PAIRS,
    KW_SHAPE_STREAMS
};

enum kw_read_shape kw_read_shape(const struct kw_call *call, int resp);

/* But for KW_SHAPE_STREAMS, the reply's first line is enough. */
uint64_t kw_read_count_in_reply(enum kw_read_shape shape, struct kw_str reply);

/* What to do instead. */
const char *kw_read_advice(const struct kw_command *command);

/* The position of the number in a scan's last COUNT option, or 0. */
uint32_t kw_scan_count_at(const struct kw_call *call);

/* A view of the marker that stands under a split key's name. */
#pragma once

#include "protocol/buf.h"
#include "protocol/commands/command.h"
#include "protocol/reply.h"

static inline bool kw_type_can_split(enum kw_key_type type)
{
    return type == KW_TYPE_HASH || type == KW_TYPE_SET;
}

struct kw_layout {
    uint32_t buckets; /* 0 for a plain key that is set aside during a move */
    struct kw_str prefix;
};

/* What chose the bucket count. Any greater value is the element count at which to choose again. */
enum kw_sizing {
    KW_SIZED_BY_RULE,
    KW_SIZED_BY_OPERATOR
};

struct kw_marker {
    enum kw_key_type type;
    uint64_t count;
    uint32_t tag;
    uint64_t sizing;
    struct kw_layout layout, old; /* old.prefix is empty unless a move is in progress */
    uint64_t lost;                /* elements that it counts and the buckets were found to lack */
    struct kw_str identity;       /* differs for every layout and every move that a key has had */
};

enum kw_marker_status {
    KW_NO_MARKER, /* or a malformed one */
    KW_MARKER_OK,
    KW_MARKER_UNKNOWN /* of another version */
};

/* The marker borrows from the reply. `fields` is a stream entry's list of names and values. */
enum kw_marker_status kw_marker_parse(struct kw_value fields, struct kw_marker *marker);

/* The same from the values of `count` and `layout`, for a marker with no move in progress. */
enum kw_marker_status kw_marker_at_rest(uint64_t count, struct kw_str identity,
                                        struct kw_marker *marker);

/* Writes the command that asks for a key's marker, and reads its reply. */
void kw_marker_ask(struct kw_buf *out, struct kw_str key);
enum kw_marker_status kw_marker_of_reply(struct kw_str reply, struct kw_marker *marker);

static inline bool kw_marker_is_moving(const struct kw_marker *marker)
{
    return marker->old.prefix.len;
}

/* Whether its buckets bear another key's name. It has been renamed, copied or forged, and only
 * lua/marker.lua can tell which, so do not follow it to them. */
bool kw_marker_names_other_key(const struct kw_marker *marker, struct kw_str key);

/* The names of a key's copies, and the commands that fill them a piece at a time. */
#pragma once

#include "protocol/buf.h"
#include "protocol/commands/command.h"

enum {
    KW_COPY_LEASE_MS = 5000,
    KW_COPY_PIECE_REPLIES = 5
};

/* A generation is never used twice, so a copy that exists has what it was made with. The copy falls
 * in `slot`, unless that is negative. */
void kw_copy_name(struct kw_buf *name, struct kw_str key, uint64_t generation, uint32_t index,
                  int slot);

/* A walk over a key. Set the first two fields and zero the rest. */
struct kw_copy_walk {
    struct kw_str key;
    enum kw_key_type type;
    int64_t length;  /* elements, or a string's bytes */
    int64_t bytes;   /* in memory, as Redis estimates */
    int64_t stride;  /* of one piece, in the units of `length` */
    int64_t offset;  /* in a string or a list */
    char cursor[24]; /* in the other types */
    size_t largest;  /* of the elements so far */
    bool ended;
};

bool kw_copy_supports(enum kw_key_type type);

/* Writes two commands. */
void kw_copy_measure_write(struct kw_buf *out, const struct kw_copy_walk *walk);
KW_MUST_CHECK bool kw_copy_measure_read(struct kw_copy_walk *walk, struct kw_str replies);

/* What a copy may grow to. Redis's estimate comes from a few elements. */
int64_t kw_copy_most_bytes(const struct kw_copy_walk *walk);

/* The command that reads the next piece. */
void kw_copy_fetch_write(struct kw_buf *out, const struct kw_copy_walk *walk);

/* Turns that command's reply into arguments for kw_copy_store_write, and moves on. Returns how many
 * arguments, or -1 for a reply of another shape. */
int64_t kw_copy_fetch_read(struct kw_copy_walk *walk, struct kw_str reply,
                           struct kw_buf *arguments);

/* A transaction of KW_COPY_PIECE_REPLIES commands, so that no copy is ever without its lease. */
void kw_copy_store_write(struct kw_buf *out, const struct kw_copy_walk *walk, struct kw_str name,
                         struct kw_str arguments, int64_t count);

/* The copy's length afterwards, or -1. One that was evicted midway comes out too short. */
int64_t kw_copy_store_read(struct kw_str replies);

void kw_copy_renew_write(struct kw_buf *out, struct kw_str name);

/* Whether a node with this INFO memory can take `bytes` more, far from evicting or refusing. */
bool kw_copy_fits(struct kw_str info, int64_t bytes);

/* Whether a key pattern in this reply to ACL LIST reaches the copy, by accident, but not the key.
 */
bool kw_copy_is_exposed(struct kw_str users, struct kw_str name, struct kw_str key);

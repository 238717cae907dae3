/* A copy of one db's registry: the keys that may be split, and the patterns under which
 * earlier releases split keys. Zero it first. */
#pragma once

#include "protocol/buf.h"
#include "protocol/hash.h"
#include "protocol/reply.h"

enum {
    /* A copy of the registry holds for this long after its read was sent. Proxies of all releases
     * must agree on it. */
    KW_LEASE_MS = 500
};

struct kw_entry {
    struct kw_str field; /* as stored: "k:" and a key, or "p:" and a pattern */
    struct kw_str text;  /* the key or pattern */
    bool is_pattern;
    size_t literal; /* bytes at the start of `text` that match only themselves */

    bool listed;      /* by the last read */
    bool in_use;      /* for a sweep: its key has a marker or buckets */
    uint64_t seen_ms; /* when a read last listed it, or it was added */
    UT_hash_handle hh;
    char bytes[];
};

struct kw_registry {
    struct kw_entry *keys, *patterns; /* each by `text` */
    char stamp[24], born[24];         /* empty if Redis has no registry */
    bool unknown_version;
    void (*on_listed)(struct kw_registry *registry, struct kw_str key); /* anew; may be NULL */
};

static inline bool kw_registry_is_empty(const struct kw_registry *registry)
{
    return !registry->keys && !registry->patterns;
}

/* Finds or adds an entry. Returns NULL if memory has run out. */
struct kw_entry *kw_registry_add(struct kw_registry *registry, struct kw_str text, bool is_pattern,
                                 uint64_t now_ms);
struct kw_entry *kw_registry_find(const struct kw_registry *registry, struct kw_str text,
                                  bool is_pattern);

/* An entry that covers the key, a pattern if there is one; or NULL. */
struct kw_entry *kw_registry_match(const struct kw_registry *registry, struct kw_str key);

/* Whether a pattern of SORT's BY or GET could read a field of a key that is covered. */
bool kw_registry_reached_by(const struct kw_registry *registry, struct kw_str sort_pattern);

/* A read of the whole registry, in pages. Zero it first. */
struct kw_registry_read {
    struct kw_buf fields;
    int64_t count;
};

/* Takes in the reply to the command that it wrote last, if any. Returns true if it has written
 * another. */
bool kw_registry_read_on(struct kw_registry_read *read, struct kw_str reply, struct kw_buf *out);

static inline struct kw_value kw_registry_fields(const struct kw_registry_read *read)
{
    return (struct kw_value){'*', read->count, .items = kw_buf_str(&read->fields)};
}

/* Takes in all the fields. An entry that has gone stays, unlisted, until kw_registry_prune. Returns
 * false if memory ran out. */
KW_MUST_CHECK bool kw_registry_update(struct kw_registry *registry, struct kw_value fields,
                                      uint64_t now_ms);

/* Catches up through the `changes` field. Returns false if that does not lead from the copy's stamp
 * to this one, so that all must be read. */
KW_MUST_CHECK bool kw_registry_follow(struct kw_registry *registry, struct kw_str changes,
                                      struct kw_str stamp, uint64_t now_ms);

void kw_registry_set_stamp(struct kw_registry *registry, struct kw_str stamp);

/* Drops the entries that Redis has not listed since `before_ms`. Returns how many such are left. */
size_t kw_registry_prune(struct kw_registry *registry, uint64_t before_ms);

/* The entry after `entry`, or the first for NULL. */
struct kw_entry *kw_registry_next(const struct kw_registry *registry, const struct kw_entry *entry);

void kw_registry_free(struct kw_registry *registry);

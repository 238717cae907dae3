/* A copy of one db's registry: the keys and patterns that may be split. Zero it first. */
#pragma once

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

    int64_t since;    /* its stored value; 0 unless the last read listed it */
    uint64_t seen_ms; /* when a read last did, or it was added */
    uint64_t ripe_ms; /* when every proxy will know of it; 0 if that is not known */
    uint64_t used_ms; /* when a key may last have been split under it */
    bool claiming;
    UT_hash_handle hh;
    char bytes[];
};

struct kw_registry {
    struct kw_entry *keys, *patterns; /* each by `text` */
    char stamp[24], born[24];         /* empty if Redis has no registry */
    bool unknown_version;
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

/* Takes in the reply to HGETALL. An entry that has gone stays, with `since` 0, until
 * kw_registry_prune. Returns false if memory ran out. */
KW_MUST_CHECK bool kw_registry_update(struct kw_registry *registry, struct kw_value fields,
                                      uint64_t now_ms);

/* Drops the entries that Redis has not listed since `before_ms`. Returns how many such are left. */
size_t kw_registry_prune(struct kw_registry *registry, uint64_t before_ms);

/* The entry after `entry`, or the first for NULL. */
struct kw_entry *kw_registry_next(const struct kw_registry *registry, const struct kw_entry *entry);

void kw_registry_free(struct kw_registry *registry);

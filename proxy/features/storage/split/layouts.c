#include "proxy/features/storage/split/layouts.h"

#include "policy/layout/sizing.h"
#include "proxy/features/storage/split/form.h"

enum {
    KNOWN_KEYS = 32768,
    WAYS = 4,
    LONGEST_KNOWN_KEY = 512
};

static struct kw_known **cells_for(struct kw_split *split, uint32_t db, struct kw_str key)
{
    return &split->layouts[(kw_hash(key) + db) % (KNOWN_KEYS / WAYS) * WAYS];
}

static struct kw_known **find(struct kw_known **cells, uint32_t db, struct kw_str key)
{
    for (struct kw_known **cell = cells; cell < cells + WAYS; cell++)
        if (*cell && (*cell)->db == db && kw_str_equal((*cell)->key, key))
            return cell;
    return NULL;
}

struct kw_known *kw_known_find(struct kw_split *split, uint32_t db, struct kw_str key)
{
    struct kw_known **cell = split->layouts ? find(cells_for(split, db, key), db, key) : NULL;
    return cell ? *cell : NULL;
}

static enum kw_known_state state_of(struct kw_str key, const struct kw_marker *marker,
                                    enum kw_key_type type)
{
    if (!marker)
        return kw_type_can_split(type) ? KW_KNOWN_PLAIN : KW_KNOWN_NOTHING;
    if (marker->lost)
        return KW_KNOWN_DAMAGED;
    return kw_marker_is_moving(marker) || kw_marker_names_other_key(marker, key) ? KW_KNOWN_MOVING
                                                                                 : KW_KNOWN_SPLIT;
}

static struct kw_known *new_known(uint32_t db, struct kw_str key, const struct kw_marker *marker,
                                  enum kw_known_state state)
{
    struct kw_str identity = marker ? marker->identity : KW_STR("");
    struct kw_known *known = malloc(sizeof *known + key.len + identity.len);
    if (!known)
        return NULL;
    *known = (struct kw_known){.state = state, .db = db};
    known->key = (struct kw_str){memcpy(known->bytes, key.ptr, key.len), key.len};
    memcpy(known->bytes + key.len, identity.ptr, identity.len);
    known->identity = (struct kw_str){known->bytes + key.len, identity.len};
    if (marker) {
        known->type = marker->type;
        known->count = marker->count;
        known->buckets = marker->layout.buckets;
        known->prefix = kw_str_skip(known->identity, identity.len - marker->layout.prefix.len);
    }
    return known;
}

static void remember(struct kw_split *split, uint32_t db, struct kw_str key,
                     const struct kw_marker *marker, enum kw_known_state state)
{
    if (key.len > LONGEST_KNOWN_KEY ||
        (!split->layouts && !(split->layouts = calloc(KNOWN_KEYS, sizeof *split->layouts))))
        return;
    struct kw_known **cells = cells_for(split, db, key), **cell = find(cells, db, key);
    if (cell && marker)
        (*cell)->count = marker->count;
    if (cell ? (*cell)->state == state &&
                   (!marker || kw_str_equal((*cell)->identity, marker->identity))
             : state == KW_KNOWN_NOTHING)
        return;
    if (cell) {
        split->layout_changes++;
        free(*cell);
    } else {
        free(cells[WAYS - 1]);
        memmove(cells + 1, cells, (WAYS - 1) * sizeof *cells);
        cell = cells;
    }
    *cell = state == KW_KNOWN_NOTHING ? NULL : new_known(db, key, marker, state);
}

void kw_known_learn(struct kw_pool *pool, struct kw_str key, const struct kw_marker *marker,
                    enum kw_key_type type)
{
    enum kw_known_state state = state_of(key, marker, type);
    const struct kw_known *before = kw_known_find(pool->worker->split, pool->db, key);
    bool written_anew = state == KW_KNOWN_PLAIN && before && before->state != KW_KNOWN_PLAIN;
    remember(pool->worker->split, pool->db, key, marker, state);
    const struct kw_policy *policy = pool->worker->config->policy;
    if (written_anew || state == KW_KNOWN_MOVING ||
        (state == KW_KNOWN_SPLIT &&
         kw_size_is_outgrown(marker,
                             kw_policy_match(policy, key, pool->db, pool->login->user)->buckets)))
        kw_split_consider(pool, key);
}

void kw_known_free(struct kw_split *split)
{
    for (size_t at = 0; split->layouts && at < KNOWN_KEYS; at++)
        free(split->layouts[at]);
    free(split->layouts);
}

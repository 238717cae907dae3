#include "proxy/split/layouts.h"

#include "policy/layout/sizing.h"
#include "proxy/split/stage.h"

enum {
    KNOWN_KEYS = 8192,
    LONGEST_KNOWN_KEY = 512
};

static struct kw_known *cell_of(struct kw_split *split, uint32_t db, struct kw_str key)
{
    return &split->layouts[(kw_hash(key) + db) % KNOWN_KEYS];
}

static bool is_about(const struct kw_known *known, uint32_t db, struct kw_str key)
{
    return known->state && known->db == db && known->key_len == key.len &&
           kw_str_starts(kw_buf_str(&known->text), key);
}

struct kw_known *kw_known_find(struct kw_split *split, uint32_t db, struct kw_str key)
{
    struct kw_known *known = split->layouts ? cell_of(split, db, key) : NULL;
    return known && is_about(known, db, key) ? known : NULL;
}

static enum kw_known_state state_of(const struct kw_marker *marker, enum kw_key_type type)
{
    if (marker)
        return kw_marker_is_moving(marker) ? KW_KNOWN_MOVING : KW_KNOWN_SPLIT;
    return type == KW_TYPE_HASH || type == KW_TYPE_SET ? KW_KNOWN_PLAIN : KW_KNOWN_NOTHING;
}

static void remember(struct kw_split *split, uint32_t db, struct kw_str key,
                     const struct kw_marker *marker, enum kw_known_state state)
{
    if (key.len > LONGEST_KNOWN_KEY ||
        (!split->layouts && !(split->layouts = calloc(KNOWN_KEYS, sizeof *split->layouts))))
        return;
    struct kw_known *known = cell_of(split, db, key);
    struct kw_str identity = marker ? marker->identity : KW_STR("");
    if (is_about(known, db, key)) {
        if (known->state == state && kw_str_equal(kw_known_identity(known), identity))
            return;
        split->changes++;
    } else if (state == KW_KNOWN_NOTHING) {
        return;
    }
    *known = (struct kw_known){.state = state, .db = db, .key_len = key.len, .text = known->text};
    kw_buf_clear(&known->text);
    kw_buf_add(&known->text, key);
    kw_buf_add(&known->text, identity);
    if (known->text.failed) {
        known->state = KW_KNOWN_NOTHING;
    } else if (marker) {
        known->type = marker->type;
        known->buckets = marker->layout.buckets;
        known->prefix_len = marker->layout.prefix.len;
    }
}

void kw_known_learn(struct kw_lane *lane, struct kw_str key, const struct kw_marker *marker,
                    enum kw_key_type type)
{
    enum kw_known_state state = state_of(marker, type);
    remember(lane->worker->split, lane->db, key, marker, state);
    if (state == KW_KNOWN_NOTHING)
        return;
    const struct kw_rule *rule =
        kw_policy_match(lane->worker->config->policy, key, lane->db, lane->login->user);
    if (marker ? state == KW_KNOWN_MOVING || kw_size_is_outgrown(marker, rule->buckets) ||
                     kw_marker_is_astray(marker, key)
               : kw_rule_fixed_buckets(rule))
        kw_split_consider(lane, key);
}

void kw_known_free(struct kw_split *split)
{
    for (size_t at = 0; split->layouts && at < KNOWN_KEYS; at++)
        kw_buf_free(&split->layouts[at].text);
    free(split->layouts);
}

/* One worker's count of hits by key.
 *
 *   every hit ----> tracked? -- yes --> exact tally ---- each tick ----> board (board.h)
 *   one hit in N -> sketch -- near a threshold --> becomes tracked
 *
 * Samples only find keys and name their senders; rates come from the exact tallies. N is 1 while
 * traffic or thresholds are low. While no key is tracked, a hit costs a countdown. */
#pragma once

#include "policy/heat/sketch.h"
#include "policy/heat/sources.h"
#include "policy/rules/rule.h"
#include "protocol/hash.h"

enum {
    KW_METER_KEYS = 1024,
    KW_METER_INDEX = 8 * KW_METER_KEYS,
    KW_HEAT_NODES = 1024,
    KW_HEAT_NAME_MAX = 1024 /* a longer key is counted all the same, under its first bytes */
};

struct kw_thresholds {
    double qps, share, floor;
    uint64_t window_ms;
};

/* What the meter and the board both know of a key. */
struct kw_heat_subject {
    uint64_t hash;
    struct kw_str name; /* stored behind the struct that holds this one */
    bool truncated;
    uint32_t db;
    uint16_t node;
    struct kw_thresholds thresholds;
};

struct kw_mean {
    double sum, weight;
};

struct kw_tracked {
    struct kw_heat_subject subject;
    bool hot;                 /* the board's verdict */
    bool reply_wanted;        /* for whoever measures replies to clear */
    struct kw_relief *relief; /* the proxy's */
    uint64_t keep_until_ms;
    float pace; /* hits a second, smoothed */
    /* Since the last merge: */
    struct kw_recent_hits before; /* from the sketch */
    bool before_wrote, sampled;
    struct kw_mean request_bytes, reply_bytes;
    struct kw_sources sources;
};

struct kw_tally {
    uint64_t hash;
    uint32_t hits[2]; /* reads, writes */
    uint16_t next;    /* with the same place in the index, or 0 */
    bool stops;       /* it is hot or has a next, so the fast path cannot settle it */
    struct kw_tracked *key;
};

struct kw_meter {
    uint32_t countdown;  /* hits until the next sample */
    uint32_t tracked;    /* they are tallies[1] to tallies[tracked] */
    uint32_t index_mask; /* few keys use little of the index, which then stays in the CPU's cache */
    uint32_t stride, gap;
    uint64_t random;
    uint32_t workers;
    bool crowded;
    uint64_t merged_ms;
    uint32_t node_count;
    uint16_t index[KW_METER_INDEX];
    struct kw_tally tallies[KW_METER_KEYS + 1];
    struct kw_sketch sketch;
    uint32_t node_hits[KW_HEAT_NODES]; /* since the last merge */
    float node_pace[KW_HEAT_NODES];
};

/* Zero the meter first. */
void kw_meter_start(struct kw_meter *meter, uint32_t workers, uint64_t seed, uint64_t now_ms);
void kw_meter_stop(struct kw_meter *meter);

static inline uint64_t kw_heat_hash(struct kw_str key, uint32_t db)
{
    return kw_hash(key) + db;
}

/* NULL unless the key is tracked. Tallies move at each merge. */
struct kw_tally *kw_meter_find(struct kw_meter *meter, uint64_t hash);

struct kw_tracked *kw_meter_count_slowly(struct kw_meter *meter, uint64_t hash, bool writes);

/* Call for every hit. Returns the key if it is hot, valid until the next merge. */
static inline struct kw_tracked *kw_meter_count(struct kw_meter *meter, struct kw_str key,
                                                uint32_t db, bool writes)
{
    if (!meter->tracked)
        return NULL;
    uint64_t hash = kw_heat_hash(key, db);
    struct kw_tally *tally = &meter->tallies[meter->index[hash & meter->index_mask]];
    if (KW_UNLIKELY(tally->stops))
        return kw_meter_count_slowly(meter, hash, writes);
    /* No branch: whether a key is tracked cannot be predicted. */
    tally->hits[writes] += tally->hash == hash;
    return NULL;
}

/* Call after kw_meter_count. If true, the hit must go to kw_meter_sample. */
static inline bool kw_meter_wants_sample(struct kw_meter *meter)
{
    return KW_UNLIKELY(--meter->countdown == 0);
}

struct kw_heat_sample {
    struct kw_str key;
    uint32_t db;
    uint16_t node; /* below KW_HEAT_NODES */
    bool writes;
    size_t request_bytes;
    const struct kw_rule *rule;
    struct kw_heat_sender sender;
};

/* Returns the key if it is tracked, valid until the next merge. */
struct kw_tracked *kw_meter_sample(struct kw_meter *meter, const struct kw_heat_sample *sample,
                                   uint64_t now_ms);

/* The rest is for the board. */

/* Starts an exact count. NULL if there is no room. */
struct kw_tracked *kw_meter_track(struct kw_meter *meter, const struct kw_heat_subject *subject,
                                  uint64_t now_ms);

/* Ends a merge: drops the keys that have gone quiet and suits the sampling to the traffic. */
void kw_meter_restart(struct kw_meter *meter, const struct kw_policy_summary *policy,
                      uint64_t now_ms);

/* The rate above which a key is hot, on a node with this much traffic. */
double kw_threshold(const struct kw_thresholds *thresholds, double node_qps);

/* Allocates `size` zeroed bytes that begin with a copy of the subject. NULL if it cannot. */
void *kw_subject_clone(const struct kw_heat_subject *subject, size_t size);

/* One worker's count of hits by key.
 *
 *   every hit ----> tracked? -- yes --> exact tally ---- each tick ----> hot_table.h
 *   one hit in N -> sketch -- near a threshold --> becomes tracked
 *
 * Samples only find keys and name their senders; rates come from the exact tallies. N is 1 while
 * traffic or thresholds are low. While no key is tracked, a hit costs a countdown. Otherwise its id
 * is buffered, and hundreds of hits are tallied in one loop, where their lookups overlap. */
#pragma once

#include "policy/heat/senders.h"
#include "policy/rules/key_id.h"
#include "policy/rules/rule.h"

enum {
    KW_METER_KEYS = 1024,
    KW_METER_INDEX = 8 * KW_METER_KEYS,
    KW_METER_LONGEST_STRIDE = 128,
    KW_METER_BUFFER = 8 * KW_METER_LONGEST_STRIDE,
    KW_SKETCH_ROWS = 2048,
    KW_SKETCH_WAYS = 4,
    KW_HEAT_NODES = 1024,
    KW_HEAT_NAME_MAX = 1024 /* a longer key is counted all the same, under its first bytes */
};

struct kw_thresholds {
    double qps, share, floor;
    uint64_t window_ms;
};

/* What the meter and the hot-key table both know of a key. */
struct kw_heat_info {
    uint64_t id;
    struct kw_str name; /* stored behind the struct that holds this one */
    bool truncated;
    uint32_t db;
    uint16_t node;
    struct kw_thresholds thresholds;
};

struct kw_mean {
    double sum, weight;
};

/* The sketch has the recent hits of keys that are not yet worth an exact count. Each key has four
 * possible places; a newcomer takes the one with the fewest hits. So a count may be too low, but is
 * never too high. */
struct kw_sketch_cell {
    uint64_t id;
    uint32_t hits;
    uint32_t since_ms; /* the low bits of the time */
};

struct kw_recent_hits {
    uint32_t hits;
    uint64_t since_ms, until_ms;
};

struct kw_tracked {
    struct kw_heat_info info;
    bool hot;                   /* as the hot-key table last said */
    bool reply_wanted;          /* until the size of a reply has been sampled */
    struct kw_hot_key *hot_key; /* the proxy's state for it, while it is hot */
    uint64_t keep_until_ms;
    float local_qps; /* hits a second, smoothed */
    /* Since the last merge: */
    struct kw_recent_hits before; /* from the sketch */
    bool before_wrote, sampled;
    struct kw_mean request_bytes, reply_bytes;
    struct kw_senders senders;
};

struct kw_tally {
    uint64_t id;
    uint32_t hits[2]; /* reads, writes */
    uint16_t next;    /* with the same place in the index, or 0 */
    bool hot;         /* as in the key, which is seldom in the CPU's cache */
    struct kw_tracked *key;
};

/* The latest sample of an untracked key. It waits while its part of the sketch is fetched. */
struct kw_candidate {
    uint32_t weight; /* 0 if there is none */
    bool writes;
    struct kw_heat_info info;
    char name[KW_HEAT_NAME_MAX];
};

struct kw_meter {
    uint32_t countdown;  /* hits until the next sample */
    uint32_t tracked;    /* they are tallies[1] to tallies[tracked] */
    uint32_t buffered;   /* hits that are yet to be tallied */
    uint32_t index_mask; /* few keys use little of the index, which then stays in the CPU's cache */
    uint32_t stride, gap; /* hits from one sample to the next: on average, and this time */
    uint64_t random;
    uint32_t workers;
    bool overflowed; /* a key found no room to be tracked */
    uint64_t merged_ms;
    uint32_t node_count;
    bool hit_writes[KW_METER_BUFFER];
    uint64_t hit_ids[KW_METER_BUFFER];
    struct kw_candidate candidate;
    uint16_t index[KW_METER_INDEX];
    struct kw_tally tallies[KW_METER_KEYS + 1];
    _Alignas(64) struct kw_sketch_cell sketch[KW_SKETCH_ROWS][KW_SKETCH_WAYS]; /* cache lines */
    uint32_t node_hits[KW_HEAT_NODES]; /* since the last merge */
    float node_qps[KW_HEAT_NODES];
};

/* Zero the meter first. */
void kw_meter_start(struct kw_meter *meter, uint32_t workers, uint64_t seed, uint64_t now_ms);
void kw_meter_stop(struct kw_meter *meter);

/* NULL unless the key is tracked, or hot. Valid until the next merge. */
struct kw_tracked *kw_meter_find(struct kw_meter *meter, uint64_t id);
struct kw_tracked *kw_meter_find_hot(struct kw_meter *meter, uint64_t id);

/* Counts the hits and returns true, if no key is tracked and none of them is due to be sampled. */
static inline bool kw_meter_skips(struct kw_meter *meter, uint32_t hits)
{
    if (meter->tracked || meter->countdown <= hits)
        return false;
    meter->countdown -= hits;
    return true;
}

/* Counts any hit. If it returns true, the hit must go on to kw_meter_sample. */
static inline bool kw_meter_count(struct kw_meter *meter, uint64_t id, bool writes)
{
    bool is_sample = --meter->countdown == 0;
    uint32_t at = meter->buffered++;
    meter->hit_ids[at] = id;
    meter->hit_writes[at] = writes;
    return is_sample;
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

/* Returns the key, or NULL if it is not tracked or the sample was not spent on it. */
struct kw_tracked *kw_meter_sample(struct kw_meter *meter, const struct kw_heat_sample *sample,
                                   uint64_t now_ms);

/* The rest is for the hot-key table. */

/* Begins a merge: brings the tallies up to date. */
void kw_meter_catch_up(struct kw_meter *meter, uint64_t now_ms);

/* Starts an exact count. NULL if there is no room. */
struct kw_tracked *kw_meter_track(struct kw_meter *meter, const struct kw_heat_info *info,
                                  uint64_t now_ms);

/* Ends a merge: drops the keys that have gone quiet and suits the sampling to the traffic. */
void kw_meter_restart(struct kw_meter *meter, const struct kw_policy_summary *policy,
                      uint64_t now_ms);

/* The rate above which a key is hot, on a node with this much traffic. */
double kw_threshold(const struct kw_thresholds *thresholds, double node_qps);

/* Allocates `size` zeroed bytes that begin with a copy of `info`. NULL if it cannot. */
void *kw_heat_info_clone(const struct kw_heat_info *info, size_t size);

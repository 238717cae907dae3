/* The counts of all workers, merged: which keys are hot. It takes no lock of its own. */
#pragma once

#include "policy/heat/meter.h"
#include "policy/heat/plan.h"
#include "policy/heat/window.h"

enum {
    KW_HOT_TABLE_KEYS = 1024,
    KW_TRAFFIC_SCALES = 4
};

/* What is being done about a hot key, for reports. */
struct kw_relief_status {
    enum kw_relief relief;
    uint64_t written_ms;
    const void *reporter;
    float local_qps; /* of the key, on the reporter's worker */
    char reason[KW_REASON_SIZE];
    char rule[64], owner[64];
};

struct kw_heat {
    struct kw_heat_info info;
    bool hot;
    uint64_t hot_since_ms;
    double qps, write_qps; /* over the key's window */
    double share;          /* of its node's traffic */
    struct kw_senders senders;
    struct kw_relief_status status;

    double threshold;
    uint64_t strong_ms; /* when it was last near its threshold */
    uint64_t ruled_ms;  /* when its thresholds were last confirmed */
    uint64_t entered_ms, faded_ms, counted_ms;
    struct kw_window hits[2]; /* reads, writes */
    struct kw_mean request_bytes, reply_bytes;
    UT_hash_handle hh;
};

/* A node's traffic, at several resolutions, since each rule has its own window. */
struct kw_node_traffic {
    struct kw_window scales[KW_TRAFFIC_SCALES];
};

struct kw_hot_table {
    struct kw_heat *keys;   /* a uthash table */
    uint64_t flagged_count; /* times that a key became hot */
    uint64_t judged_ms;
    struct kw_node_traffic *nodes[KW_HEAT_NODES];
    uint32_t workers;
    uint64_t merged_ms[]; /* by worker */
};

/* NULL if there is no memory. */
struct kw_hot_table *kw_hot_table_new(uint32_t workers, uint64_t now_ms);
void kw_hot_table_free(struct kw_hot_table *table);

/* Each worker calls this at about every multiple of KW_HEAT_TICK_MS. It takes the meter's counts
 * and tells the meter which keys are hot. Returns true if the keys were judged anew, which happens
 * once a tick. */
bool kw_hot_table_merge(struct kw_hot_table *table, uint32_t worker, struct kw_meter *meter,
                        const struct kw_policy_summary *policy, uint64_t now_ms);

/* NULL for a key that is far from hot. Valid until the next merge. */
struct kw_heat *kw_hot_table_find(const struct kw_hot_table *table, uint64_t id);

/* Fills `keys` with the hot keys, the fastest first, and returns how many there are. */
uint32_t kw_hot_table_hottest(const struct kw_hot_table *table,
                              const struct kw_heat *keys[KW_HOT_TABLE_KEYS]);

/* Requests and replies together. */
double kw_heat_bytes_a_second(const struct kw_heat *heat);

static inline bool kw_heat_is_writes(const struct kw_heat *heat)
{
    return heat->write_qps * 2 > heat->qps;
}

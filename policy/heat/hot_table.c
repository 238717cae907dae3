#include "policy/heat/hot_table.h"

#include <stdlib.h>

#define COOL_BELOW 0.85 /* of the threshold */
#define WARM_FROM 0.25  /* of the threshold: from here every worker counts the key exactly */

enum {
    LONGEST_COOLING_MS = 1000,
    LATE_WORKER_MS = 200,   /* is not waited for */
    MEASURE_EVERY_MS = 200, /* a reply of each hot key */
    FADE_MS = 1000
};

static const uint64_t scale_ms[KW_TRAFFIC_SCALES] = {1000, 4000, 16000, 64000};

struct kw_hot_table *kw_hot_table_new(uint32_t workers, uint64_t now_ms)
{
    struct kw_hot_table *table = calloc(1, sizeof *table + workers * sizeof *table->merged_ms);
    if (!table)
        return NULL;
    table->workers = workers;
    table->judged_ms = now_ms;
    for (uint32_t i = 0; i < workers; i++)
        table->merged_ms[i] = now_ms;
    return table;
}

static void forget(struct kw_hot_table *table, struct kw_heat *heat)
{
    HASH_DEL(table->keys, heat); /* NOLINT(clang-analyzer-unix.Malloc): uthash misleads it */
    free(heat);
}

void kw_hot_table_free(struct kw_hot_table *table)
{
    if (!table)
        return;
    KW_HASH_FREE(table->keys, free);
    for (size_t i = 0; i < KW_HEAT_NODES; i++)
        free(table->nodes[i]);
    free(table);
}

struct kw_heat *kw_hot_table_find(const struct kw_hot_table *table, uint64_t id)
{
    struct kw_heat *heat;
    HASH_FIND(hh, table->keys, &id, sizeof id, heat);
    return heat;
}

static void add_node_traffic(struct kw_hot_table *table, const struct kw_meter *meter,
                             uint32_t node, uint64_t now_ms)
{
    struct kw_node_traffic *traffic = table->nodes[node];
    if (!traffic) {
        traffic = table->nodes[node] = malloc(sizeof *traffic);
        for (size_t i = 0; traffic && i < KW_TRAFFIC_SCALES; i++)
            traffic->scales[i] = kw_window_make(scale_ms[i]);
    }
    for (size_t i = 0; traffic && i < KW_TRAFFIC_SCALES; i++)
        kw_window_add(&traffic->scales[i], meter->merged_ms, now_ms, meter->node_hits[node]);
}

static double node_hits(const struct kw_hot_table *table, const struct kw_heat_info *info,
                        uint64_t until_ms)
{
    const struct kw_node_traffic *traffic = table->nodes[info->node];
    uint64_t span_ms = info->thresholds.window_ms;
    size_t scale = 0;
    while (scale + 1 < KW_TRAFFIC_SCALES && scale_ms[scale] < span_ms)
        scale++;
    return traffic ? kw_window_sum(&traffic->scales[scale], until_ms, span_ms) : 0;
}

/* Makes room for a key with this rate, unless every key is faster. */
static bool make_room(struct kw_hot_table *table, double qps)
{
    if (HASH_COUNT(table->keys) < KW_HOT_TABLE_KEYS)
        return true;
    struct kw_heat *slowest = table->keys;
    for (struct kw_heat *heat = table->keys; heat; heat = heat->hh.next)
        slowest = heat->qps < slowest->qps ? heat : slowest;
    if (slowest->qps >= qps)
        return false;
    forget(table, slowest);
    return true;
}

static struct kw_heat *enter(struct kw_hot_table *table, const struct kw_heat_info *info,
                             double hits)
{
    double qps = hits * 1000 / (double)info->thresholds.window_ms;
    struct kw_heat *heat = make_room(table, qps) ? kw_heat_info_clone(info, sizeof *heat) : NULL;
    if (!heat)
        return NULL;
    heat->qps = qps;
    heat->entered_ms = table->judged_ms;
    heat->threshold = info->thresholds.qps;
    heat->hits[0] = heat->hits[1] = kw_window_make(info->thresholds.window_ms);
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): as above */
    HASH_ADD(hh, table->keys, info.id, sizeof info->id, heat);
    if (heat->hh.tbl)
        return heat;
    free(heat);
    return NULL;
}

/* A stricter rule applies at once, and a laxer one when the stricter is no longer met. */
static void take_rule(struct kw_heat *heat, const struct kw_thresholds *offered, uint64_t now_ms)
{
    struct kw_thresholds *current = &heat->info.thresholds;
    if (offered->qps > current->qps && now_ms < heat->ruled_ms + FADE_MS)
        return;
    for (size_t i = 0; i < 2 && offered->window_ms != current->window_ms; i++) {
        uint64_t span_ms = KW_MIN(KW_MIN(offered->window_ms, current->window_ms), now_ms);
        double hits = kw_window_sum(&heat->hits[i], now_ms, span_ms);
        heat->hits[i] = kw_window_make(offered->window_ms);
        kw_window_add(&heat->hits[i], now_ms - span_ms, now_ms, hits);
    }
    *current = *offered;
    heat->ruled_ms = now_ms;
}

static void move_mean(struct kw_mean *into, struct kw_mean *from)
{
    if (from->weight > 0)
        *into = (struct kw_mean){into->sum * 0.9 + from->sum, into->weight * 0.9 + from->weight};
    *from = (struct kw_mean){0};
}

static void take_tally(struct kw_hot_table *table, const struct kw_tally *tally, uint64_t from_ms,
                       uint64_t now_ms)
{
    struct kw_tracked *key = tally->key;
    struct kw_recent_hits before = key->before;
    key->before.hits = 0;
    double hits = (double)tally->hits[0] + tally->hits[1] + before.hits;
    struct kw_heat *heat = hits > 0 ? kw_hot_table_find(table, tally->id) : NULL;
    if (hits == 0 || (!heat && !(heat = enter(table, &key->info, hits))))
        return;
    if (key->sampled) {
        take_rule(heat, &key->info.thresholds, now_ms);
        heat->info.node = key->info.node;
        if (now_ms >= heat->faded_ms + FADE_MS) {
            kw_senders_fade(&heat->senders);
            heat->faded_ms = now_ms;
        }
        kw_senders_move(&heat->senders, &key->senders);
    }
    if (before.hits)
        kw_window_add(&heat->hits[key->before_wrote], before.since_ms, before.until_ms,
                      before.hits);
    for (size_t i = 0; i < 2; i++)
        if (tally->hits[i])
            kw_window_add(&heat->hits[i], from_ms, now_ms, tally->hits[i]);
    move_mean(&heat->request_bytes, &key->request_bytes);
    move_mean(&heat->reply_bytes, &key->reply_bytes);
    heat->counted_ms = now_ms;
    key->sampled = false;
}

static void measure(const struct kw_hot_table *table, struct kw_heat *heat, uint64_t until_ms)
{
    uint64_t span_ms = heat->info.thresholds.window_ms;
    double to_rate = 1000 / (double)span_ms;
    heat->write_qps = kw_window_sum(&heat->hits[1], until_ms, span_ms) * to_rate;
    heat->qps = kw_window_sum(&heat->hits[0], until_ms, span_ms) * to_rate + heat->write_qps;
    double node_qps = node_hits(table, &heat->info, until_ms) * to_rate;
    heat->share = node_qps > heat->qps ? heat->qps / node_qps : 1;
    heat->threshold = kw_threshold(&heat->info.thresholds, node_qps);
}

static void judge(struct kw_hot_table *table, struct kw_heat *heat, uint64_t until_ms)
{
    measure(table, heat, until_ms);
    uint64_t window_ms = heat->info.thresholds.window_ms;
    if (heat->qps > heat->threshold * COOL_BELOW)
        heat->strong_ms = until_ms;
    /* Sums of fractions can land a hair above a threshold that was only met. */
    if (!heat->hot && heat->qps > heat->threshold + 1e-6) {
        heat->hot = true;
        heat->hot_since_ms = until_ms;
        table->flagged_count++;
    } else if (heat->hot && until_ms >= heat->strong_ms + KW_MIN(window_ms, LONGEST_COOLING_MS)) {
        heat->hot = false;
    }
    if (!heat->hot && until_ms > heat->counted_ms + window_ms)
        forget(table, heat);
}

static bool judge_when_due(struct kw_hot_table *table, uint64_t now_ms)
{
    uint64_t until_ms = now_ms;
    for (uint32_t i = 0; i < table->workers; i++)
        until_ms = KW_MIN(until_ms, table->merged_ms[i]);
    until_ms = KW_MAX(until_ms, now_ms - KW_MIN(now_ms, LATE_WORKER_MS));
    if (until_ms / KW_HEAT_TICK_MS <= table->judged_ms / KW_HEAT_TICK_MS)
        return false;
    table->judged_ms = until_ms;
    struct kw_heat *heat, *next;
    HASH_ITER (hh, table->keys, heat, next)
        judge(table, heat, until_ms);
    return true;
}

static void update_meter(const struct kw_hot_table *table, struct kw_meter *meter, uint64_t now_ms)
{
    bool measuring = now_ms / MEASURE_EVERY_MS != meter->merged_ms / MEASURE_EVERY_MS;
    for (uint32_t i = 1; i <= meter->tracked; i++)
        meter->tallies[i].key->hot = false;
    for (const struct kw_heat *heat = table->keys; heat; heat = heat->hh.next) {
        /* Every worker counts a new key at once, so that its rate is soon exact. */
        bool warm = heat->hot || heat->qps >= heat->threshold * WARM_FROM;
        if (!warm && table->judged_ms > heat->entered_ms + 2 * KW_HEAT_TICK_MS)
            continue;
        struct kw_tracked *key = kw_meter_find(meter, heat->info.id);
        if (key || (key = kw_meter_track(meter, &heat->info, now_ms))) {
            key->hot = heat->hot;
            key->reply_wanted |=
                (warm && heat->reply_bytes.weight == 0) || (heat->hot && measuring);
            key->keep_until_ms = KW_MAX(key->keep_until_ms, now_ms + 1);
        }
    }
}

bool kw_hot_table_merge(struct kw_hot_table *table, uint32_t worker, struct kw_meter *meter,
                        const struct kw_policy_summary *policy, uint64_t now_ms)
{
    kw_meter_catch_up(meter, now_ms);
    for (uint32_t node = 0; node < meter->node_count; node++)
        if (meter->node_hits[node])
            add_node_traffic(table, meter, node, now_ms);
    for (uint32_t i = 1; i <= meter->tracked; i++)
        take_tally(table, &meter->tallies[i], meter->merged_ms, now_ms);
    table->merged_ms[worker] = now_ms;
    bool judged = judge_when_due(table, now_ms);
    update_meter(table, meter, now_ms);
    kw_meter_restart(meter, policy, now_ms);
    return judged;
}

static int faster_first(const void *a, const void *b)
{
    double first = (*(const struct kw_heat *const *)a)->qps;
    double second = (*(const struct kw_heat *const *)b)->qps;
    return (first < second) - (first > second);
}

uint32_t kw_hot_table_hottest(const struct kw_hot_table *table,
                              const struct kw_heat *keys[KW_HOT_TABLE_KEYS])
{
    uint32_t count = 0;
    for (const struct kw_heat *heat = table->keys; heat; heat = heat->hh.next)
        if (heat->hot)
            keys[count++] = heat;
    qsort(keys, count, sizeof(const struct kw_heat *), faster_first);
    return count;
}

static double mean_of(struct kw_mean mean)
{
    return mean.weight > 0 ? mean.sum / mean.weight : 0;
}

double kw_heat_bytes_a_second(const struct kw_heat *heat)
{
    return heat->qps * mean_of(heat->request_bytes) +
           (heat->qps - heat->write_qps) * mean_of(heat->reply_bytes);
}

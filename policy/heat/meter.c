#include "policy/heat/meter.h"

#include <math.h>
#include <stdlib.h>

enum {
    SAMPLES_A_SECOND = 4096,   /* enough, however fast the traffic */
    SAMPLES_A_THRESHOLD = 100, /* the fewest that a key at its threshold yields in a window */
    BUSY_STRIDE = 32,          /* from here on a sample does as little as it can */
    DESCRIBED_WHEN_BUSY = 4,   /* one sample in so many names its sender */
    TRACK_FROM_PART = 8,       /* of a threshold */
    TRACK_FROM_SAMPLES = 4,
    SKETCH_SPAN_MS = 1000, /* a count there starts again this long after its first hit */
    SMALLEST_INDEX = 256,
    QUIET_MS = 1000
};

static void draw_gap(struct kw_meter *meter)
{
    /* Gaps vary, or traffic with a period could hide a key between the samples. */
    meter->random = meter->random * 6364136223846793005U + 1442695040888963407U;
    uint64_t spread = meter->stride / 2;
    meter->gap =
        (uint32_t)(meter->stride - spread + ((meter->random >> 32) * (2 * spread + 1) >> 32));
    meter->countdown = meter->gap;
}

void kw_meter_start(struct kw_meter *meter, uint32_t workers, uint64_t seed, uint64_t now_ms)
{
    meter->workers = workers;
    meter->random = seed;
    meter->merged_ms = now_ms;
    meter->stride = 1;
    meter->index_mask = SMALLEST_INDEX - 1;
    draw_gap(meter);
}

void kw_meter_stop(struct kw_meter *meter)
{
    for (uint32_t i = 1; i <= meter->tracked; i++)
        free(meter->tallies[i].key);
}

static struct kw_sketch_cell *row_of(struct kw_meter *meter, uint64_t id)
{
    return meter->sketch[(id >> 32) % KW_SKETCH_ROWS];
}

static uint32_t age(const struct kw_sketch_cell *cell, uint64_t now_ms)
{
    return (uint32_t)now_ms - cell->since_ms;
}

static uint32_t live_hits(const struct kw_sketch_cell *cell, uint64_t now_ms)
{
    return age(cell, now_ms) < SKETCH_SPAN_MS ? cell->hits : 0;
}

/* Returns the key's count so far. */
static uint32_t add_to_sketch(struct kw_meter *meter, uint64_t id, uint32_t hits, uint64_t now_ms)
{
    struct kw_sketch_cell *row = row_of(meter, id);
    /* Of those seen once the oldest goes, which leaves each newcomer time for a second hit. */
    uint64_t least = UINT64_MAX;
    size_t victim = 0;
    for (size_t way = 0; way < KW_SKETCH_WAYS; way++) {
        uint32_t live = live_hits(&row[way], now_ms);
        if (row[way].id == id && live)
            return row[way].hits += hits;
        uint64_t rank = live < 2 * hits ? 0 : live;
        uint64_t worth = rank << 32 | (live ? ~age(&row[way], now_ms) : 0);
        victim = worth < least ? way : victim;
        least = worth < least ? worth : least;
    }
    row[victim] = (struct kw_sketch_cell){id, hits, (uint32_t)now_ms};
    return hits;
}

static struct kw_recent_hits take_from_sketch(struct kw_meter *meter, uint64_t id, uint64_t now_ms)
{
    struct kw_sketch_cell *row = row_of(meter, id);
    for (struct kw_sketch_cell *cell = row; cell < row + KW_SKETCH_WAYS; cell++) {
        if (cell->id == id && live_hits(cell, now_ms)) {
            struct kw_recent_hits recent = {cell->hits, now_ms - age(cell, now_ms), now_ms};
            cell->hits = 0;
            return recent;
        }
    }
    return (struct kw_recent_hits){0};
}

/* The link that leads to the key's tally, or the 0 that ends its chain. */
static uint16_t *link_to(struct kw_meter *meter, uint64_t id)
{
    uint16_t *link = &meter->index[id & meter->index_mask];
    while (*link && meter->tallies[*link].id != id)
        link = &meter->tallies[*link].next;
    return link;
}

struct kw_tracked *kw_meter_find(struct kw_meter *meter, uint64_t id)
{
    return meter->tallies[*link_to(meter, id)].key;
}

struct kw_tracked *kw_meter_find_hot(struct kw_meter *meter, uint64_t id)
{
    const struct kw_tally *tally = &meter->tallies[*link_to(meter, id)];
    return tally->hot ? tally->key : NULL;
}

/* Whether a key is tracked cannot be predicted, so only the rare chain takes a branch. The lookups
 * have a loop to themselves, as loads may have to wait for the address of an earlier store. */
static void tally_hits(struct kw_meter *meter)
{
    uint16_t found[KW_METER_BUFFER];
    uint32_t count = meter->buffered;
    for (uint32_t i = 0; i < count; i++) {
        uint64_t id = meter->hit_ids[i];
        uint32_t at = meter->index[id & meter->index_mask];
        while (KW_UNLIKELY(meter->tallies[at].next & -(meter->tallies[at].id != id)))
            at = meter->tallies[at].next;
        found[i] = (uint16_t)(at * (meter->tallies[at].id == id));
    }
    for (uint32_t i = 0; i < count; i++)
        meter->tallies[found[i]].hits[meter->hit_writes[i]]++;
    meter->buffered = 0;
}

void *kw_heat_info_clone(const struct kw_heat_info *info, size_t size)
{
    size_t len = KW_MIN(info->name.len, KW_HEAT_NAME_MAX);
    struct kw_heat_info *clone = calloc(1, size + len);
    if (!clone)
        return NULL;
    *clone = *info;
    clone->name = (struct kw_str){memcpy((char *)clone + size, info->name.ptr, len), len};
    clone->truncated |= len < info->name.len;
    return clone;
}

/* At the end of its chain, since the keys that were found first tend to be the fastest. */
static void add_tally(struct kw_meter *meter, struct kw_tracked *key)
{
    meter->tallies[++meter->tracked] =
        (struct kw_tally){.id = key->info.id, .hot = key->hot, .key = key};
    *link_to(meter, key->info.id) = (uint16_t)meter->tracked;
}

struct kw_tracked *kw_meter_track(struct kw_meter *meter, const struct kw_heat_info *info,
                                  uint64_t now_ms)
{
    if (meter->tracked == KW_METER_KEYS) {
        meter->overflowed = true;
        return NULL;
    }
    struct kw_tracked *key = kw_heat_info_clone(info, sizeof *key);
    if (!key)
        return NULL;
    tally_hits(meter); /* first, since the sketch already has an estimate of this key's */
    key->before = take_from_sketch(meter, info->id, now_ms);
    key->keep_until_ms = now_ms + QUIET_MS;
    key->reply_wanted = meter->stride == 1;
    add_tally(meter, key);
    return key;
}

double kw_threshold(const struct kw_thresholds *thresholds, double node_qps)
{
    if (isinf(thresholds->share))
        return thresholds->qps;
    double by_share = KW_MAX(thresholds->floor, thresholds->share * node_qps);
    return KW_MIN(thresholds->qps, by_share);
}

static double hits_in_sketch_span(double qps, uint64_t window_ms)
{
    return qps * (double)KW_MIN(window_ms, SKETCH_SPAN_MS) / 1000;
}

/* The rate in this worker from which a key is worth tracking, supposing that every worker sees the
 * traffic that this one does. */
static double tracking_qps(const struct kw_meter *meter, const struct kw_heat_info *info)
{
    return kw_threshold(&info->thresholds, (double)meter->node_qps[info->node] * meter->workers) /
           (TRACK_FROM_PART * meter->workers);
}

/* Returns the candidate's key if it is tracked from now on. */
static struct kw_tracked *consider_candidate(struct kw_meter *meter, uint64_t now_ms)
{
    struct kw_candidate *candidate = &meter->candidate;
    const struct kw_heat_info *info = &candidate->info;
    if (!candidate->weight)
        return NULL;
    uint32_t hits = add_to_sketch(meter, info->id, candidate->weight, now_ms);
    candidate->weight = 0;
    if (hits < TRACK_FROM_SAMPLES * (meter->stride - 1) ||
        hits < hits_in_sketch_span(tracking_qps(meter, info), info->thresholds.window_ms))
        return NULL;
    struct kw_tracked *key = kw_meter_track(meter, info, now_ms);
    if (key)
        key->before_wrote = candidate->writes;
    return key;
}

void kw_meter_catch_up(struct kw_meter *meter, uint64_t now_ms)
{
    tally_hits(meter);
    consider_candidate(meter, now_ms);
}

static struct kw_thresholds thresholds_of(const struct kw_rule *rule)
{
    return (struct kw_thresholds){(double)rule->hot_qps, rule->hot_share, (double)rule->hot_floor,
                                  rule->hot_window};
}

static void set_candidate(struct kw_meter *meter, const struct kw_heat_sample *sample, uint64_t id,
                          uint32_t weight)
{
    struct kw_candidate *candidate = &meter->candidate;
    size_t len = KW_MIN(sample->key.len, sizeof candidate->name);
    __builtin_prefetch(row_of(meter, id), 1);
    candidate->weight = weight;
    candidate->writes = sample->writes;
    candidate->info = (struct kw_heat_info){
        .id = id,
        .name = {memmove(candidate->name, sample->key.ptr, len), len},
        .truncated = len < sample->key.len,
        .db = sample->db,
        .node = sample->node,
        .thresholds = thresholds_of(sample->rule),
    };
}

static void describe(struct kw_tracked *key, const struct kw_heat_sample *sample, uint32_t weight)
{
    /* Logins may have different rules for one key. The strictest counts. */
    if (!key->sampled || (double)sample->rule->hot_qps < key->info.thresholds.qps)
        key->info.thresholds = thresholds_of(sample->rule);
    key->info.node = sample->node;
    key->sampled = true;
    key->request_bytes.sum += (double)sample->request_bytes;
    key->request_bytes.weight++;
    kw_senders_add(&key->senders, &sample->sender, weight);
}

struct kw_tracked *kw_meter_sample(struct kw_meter *meter, const struct kw_heat_sample *sample,
                                   uint64_t now_ms)
{
    uint32_t weight = meter->gap;
    draw_gap(meter);
    meter->node_hits[sample->node] += weight;
    meter->node_count = KW_MAX(meter->node_count, sample->node + 1U);
    if (meter->buffered + meter->gap > KW_METER_BUFFER)
        tally_hits(meter);
    consider_candidate(meter, now_ms);

    uint64_t id = kw_key_id(sample->db, sample->key);
    struct kw_tracked *key = kw_meter_find(meter, id);
    if (!key)
        set_candidate(meter, sample, id, weight);
    if (!key && meter->stride < BUSY_STRIDE)
        key = consider_candidate(meter, now_ms);
    uint32_t one_in = meter->stride < BUSY_STRIDE ? 1 : DESCRIBED_WHEN_BUSY;
    if (!key || (meter->random >> 16) % one_in)
        return NULL;
    describe(key, sample, weight * one_in);
    return key;
}

static void adapt_stride(struct kw_meter *meter, const struct kw_policy_summary *policy,
                         double seconds)
{
    double qps = 0;
    for (uint32_t node = 0; node < meter->node_count; node++) {
        meter->node_qps[node] = (float)(meter->node_hits[node] / seconds);
        meter->node_hits[node] = 0;
        qps += meter->node_qps[node];
    }
    struct kw_thresholds lowest = {(double)policy->least_hot_qps, policy->least_hot_share,
                                   (double)policy->least_hot_floor, policy->least_hot_window};
    double least_hits =
        hits_in_sketch_span(kw_threshold(&lowest, qps * meter->workers), lowest.window_ms);
    double stride = fmin(qps / SAMPLES_A_SECOND, least_hits / SAMPLES_A_THRESHOLD);
    meter->stride = (uint32_t)fmax(1, fmin(stride, KW_METER_LONGEST_STRIDE));
    if (meter->countdown > 2 * meter->stride - 1)
        draw_gap(meter);
}

static int faster_first(const void *a, const void *b)
{
    float first = ((const struct kw_tally *)a)->key->local_qps;
    float second = ((const struct kw_tally *)b)->key->local_qps;
    return (first < second) - (first > second);
}

static void update_qps(const struct kw_meter *meter, const struct kw_tally *tally, double seconds,
                       uint64_t now_ms)
{
    struct kw_tracked *key = tally->key;
    double hits = (double)tally->hits[0] + tally->hits[1];
    key->local_qps += (float)((hits / seconds - key->local_qps) / 4);
    if (key->local_qps > tracking_qps(meter, &key->info))
        key->keep_until_ms = KW_MAX(key->keep_until_ms, now_ms + QUIET_MS);
}

void kw_meter_restart(struct kw_meter *meter, const struct kw_policy_summary *policy,
                      uint64_t now_ms)
{
    double seconds = (double)KW_MAX(now_ms - meter->merged_ms, 1) / 1000;
    meter->merged_ms = now_ms;
    adapt_stride(meter, policy, seconds);

    uint32_t count = meter->tracked;
    for (uint32_t i = 1; i <= count; i++) {
        meter->index[meter->tallies[i].id & meter->index_mask] = 0;
        update_qps(meter, &meter->tallies[i], seconds, now_ms);
    }
    uint32_t room = KW_METER_KEYS;
    if (meter->overflowed) {
        /* A faster key may be among those that found the table full. */
        qsort(meter->tallies + 1, count, sizeof *meter->tallies, faster_first);
        room -= KW_METER_KEYS / 8;
    }
    meter->overflowed = false;
    meter->tracked = 0;
    meter->index_mask = SMALLEST_INDEX - 1;
    while (meter->index_mask + 1 < count * (KW_METER_INDEX / KW_METER_KEYS))
        meter->index_mask = 2 * meter->index_mask + 1;
    for (uint32_t i = 1; i <= count; i++) {
        struct kw_tracked *key = meter->tallies[i].key;
        if (meter->tracked < room && now_ms < key->keep_until_ms)
            add_tally(meter, key);
        else
            free(key);
    }
}

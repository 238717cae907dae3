/* The stats stage: samples commands for their patterns and sizes, and times a few of those. */
#include "policy/limits/eviction.h"
#include "policy/limits/growth.h"
#include "protocol/reply.h"
#include "proxy/features/stats/state.h"
#include "proxy/pipeline/request.h"

#include <math.h>

enum {
    /* Work is counted in short commands. */
    WORK_A_TICK = 200,
    MOST_CREDIT = 10000,
    ARGUMENTS_A_WORK = 4,

    /* Timing a command takes it, and the rest of its pipeline, off the fastest path. */
    SAMPLES_A_TIMING = 8,
    USUAL_TIMED_STRIDE = 64,
    LEAST_TIMINGS_A_SECOND = 8,

    OUTSIZED_IN_A_TRIAL = 1024
};

struct timing {
    struct kw_observer observer;
    uint64_t weight, began_us;
    size_t key_len;
    char key[KW_PATTERN_KEY_BYTES];
};

/* The gaps are geometric: no rhythm in the traffic can hide from them, and one may be drawn anew at
 * any time without favouring any command. */
static void draw_gap(struct kw_sampling *sampling)
{
    sampling->countdown = 1;
    if (sampling->stride > 1)
        sampling->countdown +=
            (int64_t)(log(1 - erand48(sampling->random)) / log1p(-1 / sampling->stride));
}

static void spend(struct kw_sampling *sampling, const struct kw_call *call)
{
    uint32_t work = 1 + call->argc / ARGUMENTS_A_WORK;
    sampling->demand += work * sampling->stride;
    sampling->credit -= work;
    if (sampling->credit <= 0) {
        sampling->stride *= 2;
        sampling->credit = WORK_A_TICK / 4.0;
    }
    draw_gap(sampling);
}

void kw_sampling_tick(struct kw_worker *worker)
{
    struct kw_sampling *sampling = &worker->stats->sampling;
    sampling->credit = fmin(sampling->credit + WORK_A_TICK, MOST_CREDIT);
    sampling->stride = fmax(ceil(sampling->demand / sampling->credit), 1);
    sampling->demand = 0;
    draw_gap(sampling);
    if (worker->ticks % KW_TICKS_A_SECOND == 0)
        sampling->timed_stride =
            KW_MIN(1 + KW_METRIC(worker, commands_per_second) / LEAST_TIMINGS_A_SECOND,
                   (uint64_t)USUAL_TIMED_STRIDE);
}

void kw_sampling_configure(struct kw_worker *worker, KW_UNUSED const struct kw_config *old)
{
    worker->stats->sampling.outsized =
        worker->config->proxy.observe ? OUTSIZED_IN_A_TRIAL : KW_OUTSIZED_BYTES;
}

void kw_sampling_start(struct kw_worker *worker)
{
    struct kw_sampling *sampling = &worker->stats->sampling;
    *sampling = (struct kw_sampling){.stride = 1, .credit = MOST_CREDIT, .timed_stride = 1};
    uint64_t seed = kw_hash((struct kw_str){(const char *)&worker->index, sizeof worker->index});
    memcpy(sampling->random, &seed, sizeof sampling->random);
    kw_sampling_configure(worker, NULL);
    draw_gap(sampling);
}

/* A command with several keys is put down to one of them, by lot. Empty if it has none. */
static struct kw_str subject_of(struct kw_sampling *sampling, const struct kw_call *call)
{
    struct kw_keys keys = kw_call_keys(call);
    uint32_t count = kw_keys_count(keys);
    if (call->command->stores.kind == KW_STORES_MESSAGE && call->argc > 1)
        return call->argv[1];
    if (!count)
        return KW_STR("");
    return call
        ->argv[kw_keys_at(keys, count > 1 ? (uint32_t)nrand48(sampling->random) % count : 0)];
}

/* Counts each outsized value once, and the others by `weight`. Returns whether one was outsized. */
static bool count_values(struct kw_worker *worker, const struct kw_call *call, struct kw_str key,
                         uint64_t weight)
{
    const struct kw_stores *stores = &call->command->stores;
    struct kw_groups groups = kw_call_stored(call, call->argc);
    bool has_own_keys = stores->kind == KW_STORES_VALUE && stores->repeats, outsized = false;
    if (stores->kind == KW_STORES_DUMP)
        return false;
    enum kw_limit_id limit = stores->kind == KW_STORES_VALUE  ? KW_LIMIT_max_value
                             : stores->kind == KW_STORES_ITEM ? KW_LIMIT_max_item
                                                              : KW_LIMIT_max_message;
    bool expires = kw_call_sets_expiry(call);
    struct kw_figures *figures = NULL;
    for (const struct kw_str *group = call->argv + groups.first; groups.count--;
         group += stores->width) {
        size_t size = 0;
        for (unsigned i = stores->skip; i < stores->width; i++)
            size = KW_MAX(size, group[i].len);
        bool always = size > worker->stats->sampling.outsized;
        outsized |= always;
        if (has_own_keys)
            key = *group;
        if ((!always && !weight) || !key.len)
            continue;
        if ((has_own_keys || !figures) &&
            !(figures = kw_traffic_of_key(&worker->stats->traffic, key, kw_now_ms(worker))))
            break;
        kw_histogram_add(&figures->sizes, size, always ? 1 : weight);
        /* An expiring write with NX is how a lock is taken, so it is no sign of a cache. */
        if (kw_command_replaces_strings(call->command) && !(expires && kw_call_only_creates(call)))
            *(expires ? &figures->expiring : &figures->lasting) += always ? 1 : weight;
        figures->limits[limit].largest = KW_MAX(figures->limits[limit].largest, size);
    }
    return outsized;
}

static void count_command(struct kw_worker *worker, const struct kw_call *call, struct kw_str key,
                          uint64_t weight)
{
    struct kw_stats *stats = worker->stats;
    kw_histogram_add(&stats->timings.request_bytes, call->raw.len, weight);
    struct kw_figures *figures =
        key.len ? kw_traffic_of_key(&stats->traffic, key, kw_now_ms(worker)) : NULL;
    if (!figures)
        return;
    figures->commands += weight;
    figures->writes += call->command->flags & KW_WRITES ? weight : 0;
    /* A whole string is counted with its value, since MSET has a key for each. */
    if (kw_command_may_enlarge(call->command) && !kw_command_replaces_strings(call->command))
        figures->lasting += weight;
    figures->request_bytes += call->raw.len * weight;
}

static struct kw_str on_timed_reply(struct kw_observer *observer, struct kw_str reply,
                                    KW_UNUSED struct kw_buf *scratch)
{
    struct timing *timing = KW_CONTAINER(observer, struct timing, observer);
    struct kw_worker *worker = observer->client->worker;
    struct kw_timings *timings = &worker->stats->timings;
    uint64_t latency = kw_clock_us() - timing->began_us;
    KW_METRIC(worker, latency_samples)++;
    kw_histogram_add(&timings->latency, latency, timing->weight);
    kw_histogram_add(&timings->recent, latency, timing->weight);
    kw_histogram_add(&timings->reply_bytes, reply.len, timing->weight);
    struct kw_str key = {timing->key, timing->key_len};
    struct kw_figures *figures =
        key.len ? kw_traffic_of_key(&worker->stats->traffic, key, kw_now_ms(worker)) : NULL;
    if (figures && !kw_reply_is_error(reply))
        figures->largest_reply = KW_MAX(figures->largest_reply, reply.len);
    return reply;
}

/* The time of a command that waits on purpose, or of an admin's, says nothing of Redis. */
static bool can_be_timed(const struct kw_client *client, const struct kw_call *call)
{
    return !(call->command->flags & (KW_SESSION | KW_MAY_BLOCK)) &&
           call->command->id > KW_CMD_LEARNED && kw_client_is_plain(client) &&
           client->reply_mode == KW_REPLY_ON;
}

static void perhaps_time(struct kw_request *request, struct kw_str key, uint64_t weight)
{
    struct kw_sampling *sampling = &request->client->worker->stats->sampling;
    uint64_t stride = KW_MAX(sampling->timed_stride, weight > 1 ? weight * SAMPLES_A_TIMING : 1);
    struct timing *timing = (uint64_t)nrand48(sampling->random) % stride < weight
                                ? kw_request_observe(request, sizeof *timing, on_timed_reply)
                                : NULL;
    if (!timing)
        return;
    sampling->timed_stride = KW_MIN(sampling->timed_stride * 2, (uint64_t)USUAL_TIMED_STRIDE);
    timing->weight = stride;
    timing->began_us = kw_clock_us();
    timing->key_len = KW_MIN(key.len, sizeof timing->key);
    memcpy(timing->key, key.ptr, timing->key_len);
}

inline bool kw_stats_wants(struct kw_client *client, const struct kw_call *call)
{
    struct kw_sampling *sampling = &client->worker->stats->sampling;
    return --sampling->countdown <= 0 || call->raw.len > sampling->outsized;
}

static enum kw_verdict run(struct kw_request *request)
{
    const struct kw_call *call = request->call;
    struct kw_worker *worker = request->client->worker;
    struct kw_sampling *sampling = &worker->stats->sampling;
    uint64_t weight = sampling->countdown > 0 ? 0 : (uint64_t)sampling->stride;
    struct kw_str key = subject_of(sampling, call);
    bool outsized = call->command->stores.kind && count_values(worker, call, key, weight);
    if (outsized || weight)
        count_command(worker, call, key, outsized ? 1 : weight);
    if (weight) {
        spend(sampling, call);
        if (can_be_timed(request->client, call))
            perhaps_time(request, key, weight);
    }
    return KW_NEXT;
}

const struct kw_stage kw_stats_stage = {.run = run};

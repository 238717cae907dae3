#include "proxy/features/limits/sampler.h"

#include "proxy/features/limits/probe.h"
#include "proxy/features/limits/records.h"
#include "proxy/pipeline/event.h"

enum {
    /* Long enough for the writes that queued a key to have run. */
    ROUND_US = 50000,
    KEYS_A_ROUND = 64,

    MOST_IN_FLIGHT = 4 * KEYS_A_ROUND,
};

/* A key joins the queue only while it is shorter than this. */
static const unsigned queue_room[] = {
    [KW_PRIORITY_LOW] = 16, [KW_PRIORITY_NORMAL] = 128, [KW_PRIORITY_HIGH] = 1024};

struct kw_sample {
    uint64_t id;
    struct kw_size_probe measure;
    struct kw_key_context context;
    const struct kw_command *write; /* one that an enforced limit could refuse, or NULL */
    UT_hash_handle hh;
    char key[];
};

static struct kw_size limits_of(const struct kw_rule *rule)
{
    return (struct kw_size){rule->max_elements.value, rule->max_bytes.value};
}

static void free_sample(struct kw_sample *sample)
{
    kw_pool_unref(sample->measure.pool);
    free(sample);
}

static void count_would_be_refusals(struct kw_sample *sample, const struct kw_rule *rule)
{
    const struct kw_size_probe *measure = &sample->measure;
    uint64_t count = kw_growing_keys_measured(&sample->context.worker->limits->growing, sample->id,
                                              measure->size, limits_of(rule));
    struct kw_breach breach = {0};
    kw_judge_size(rule, measure->type, measure->size, 0, &breach);
    if (count && sample->write && breach.mode == KW_LIMIT_OBSERVE &&
        !kw_rule_splits(rule, measure->type))
        kw_record_breach(&sample->context, sample->write, &breach, count);
}

static void measured(struct kw_size_probe *measure)
{
    struct kw_sample *sample = KW_CONTAINER(measure, struct kw_sample, measure);
    struct kw_worker *worker = sample->context.worker;
    const struct kw_rule *rule =
        kw_policy_match(worker->config->policy, measure->key, sample->measure.pool->db,
                        sample->measure.pool->login->user);
    worker->limits->sampling_now--;
    if (measure->split)
        measure->size = (struct kw_size){0}; /* no part of it is big */
    if (!measure->failed) {
        count_would_be_refusals(sample, rule);
        kw_record_size(&sample->context, rule, measure->type, measure->size, "probe");
    }
    kw_event_publish(&(struct kw_event){KW_EVENT_MEASURED, worker, measure->key,
                                        .type = measure->type, .size = measure->size,
                                        .pool = sample->measure.pool});
    free_sample(sample);
}

static void run_round(struct kw_task *task)
{
    struct kw_limits *limits = KW_CONTAINER(task, struct kw_limits, sampling);
    if (limits->worker->stopping)
        return;
    for (int i = 0; i < KEYS_A_ROUND && limits->samples && limits->sampling_now < MOST_IN_FLIGHT;
         i++) {
        struct kw_sample *sample = limits->samples;
        HASH_DEL(limits->samples, sample);
        limits->sampling_now++;
        kw_size_probe_start(&sample->measure, sample->measure.pool);
    }
    if (limits->samples)
        kw_task_after(limits->worker, task, ROUND_US);
}

struct kw_sample *kw_sampler_enqueue(struct kw_client *client, uint32_t db, struct kw_str key,
                                     enum kw_key_type type, enum kw_probe_priority priority)
{
    struct kw_limits *limits = client->worker->limits;
    if (HASH_COUNT(limits->samples) >= queue_room[priority] || key.len > KW_LONGEST_KEPT_KEY)
        return NULL;
    uint64_t id = kw_key_id(db, key);
    struct kw_sample *sample;
    HASH_FIND_BYHASHVALUE(hh, limits->samples, &id, sizeof id, (unsigned)id, sample);
    struct kw_pool *pool = sample ? NULL : kw_probe_pool(client, db);
    if (!pool || !(sample = malloc(sizeof *sample + key.len)))
        return sample;
    struct kw_str copy = {sample->key, key.len};
    *sample = (struct kw_sample){
        .id = id,
        .measure = {measured, copy, type, .with_bytes = true, .pool = kw_pool_ref(pool)},
        .context = kw_key_context_of(client, db, copy)};
    memcpy(sample->key, key.ptr, key.len);
    HASH_ADD_BYHASHVALUE(hh, limits->samples, id, sizeof id, (unsigned)id, sample);
    if (!sample->hh.tbl) {
        free_sample(sample);
        return NULL;
    }
    limits->sampling.run = run_round;
    if (!limits->sampling.queue)
        kw_task_after(client->worker, &limits->sampling, ROUND_US);
    return sample;
}

/* Options count as elements, which at worst has a key measured early. */
static struct kw_size rough_growth(const struct kw_call *call)
{
    const struct kw_stores *stores = &call->command->stores;
    bool several = stores->repeats && call->command->effect != KW_EFFECT_ENTRY;
    return (struct kw_size){several ? (call->argc - stores->first) / stores->width : 1,
                            call->raw.len};
}

bool kw_sampler_see_write(struct kw_client *client, const struct kw_call *call)
{
    struct kw_limits *limits = client->worker->limits;
    const struct kw_command *command = call->command;
    bool moves = command->effect == KW_EFFECT_MOVES;
    struct kw_str key = call->argv[1 + moves];
    const struct kw_rule *rule = kw_client_rule(client, key);
    if (rule->max_elements.mode != KW_LIMIT_OBSERVE && rule->max_bytes.mode != KW_LIMIT_OBSERVE &&
        rule->buckets != KW_BUCKETS_AUTO)
        return false;
    enum kw_probe_priority priority = kw_growing_keys_write(
        &limits->growing, kw_key_id(client->db, key), rough_growth(call), limits_of(rule));
    if (KW_LIKELY(!priority))
        return false;
    if (priority == KW_PRIORITY_LOW && !kw_rule_is_explicit(rule))
        return command->effect == KW_EFFECT_PUSHES;
    struct kw_sample *sample = kw_sampler_enqueue(client, client->db, key, command->type, priority);
    if (sample && !moves && !kw_call_growth(call).capped)
        sample->write = command;
    return false;
}

void kw_sampler_stop(struct kw_limits *limits)
{
    kw_task_cancel(&limits->sampling);
    KW_HASH_FREE(limits->samples, free_sample);
}

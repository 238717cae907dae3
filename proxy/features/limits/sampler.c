#include "proxy/features/limits/sampler.h"

#include "proxy/features/limits/probe.h"
#include "proxy/features/limits/records.h"
#include "proxy/pipeline/event.h"

enum {
    /* Long enough for the writes that raised the suspicion to have run. */
    ROUND_US = 50000,
    KEYS_A_ROUND = 64,

    MOST_IN_FLIGHT = 4 * KEYS_A_ROUND,
};

/* A key joins the queue only while it is shorter than this. */
static const unsigned queue_room[] = {
    [KW_SUSPICION_NEW] = 16, [KW_SUSPICION_SAMPLE] = 128, [KW_SUSPICION_STRONG] = 1024};

struct kw_sample {
    uint64_t id;
    struct kw_measure measure;
    struct kw_sighting sighting;
    struct kw_pool *pool;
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
    kw_pool_unref(sample->pool);
    free(sample);
}

static void count_would_be_refusals(struct kw_sample *sample, const struct kw_rule *rule)
{
    const struct kw_measure *measure = &sample->measure;
    uint64_t count = kw_suspects_measured(&sample->sighting.worker->limits->suspects, sample->id,
                                          measure->size, limits_of(rule));
    struct kw_breach breach = {0};
    kw_judge_size(rule, measure->type, measure->size, 0, &breach);
    if (count && sample->write && breach.mode == KW_LIMIT_OBSERVE &&
        !kw_rule_splits(rule, measure->type))
        kw_record_breach(&sample->sighting, sample->write, &breach, count);
}

static void measured(struct kw_measure *measure)
{
    struct kw_sample *sample = KW_CONTAINER(measure, struct kw_sample, measure);
    struct kw_worker *worker = sample->sighting.worker;
    const struct kw_rule *rule = kw_policy_match(worker->config->policy, measure->key,
                                                 sample->pool->db, sample->pool->login->user);
    worker->limits->sampling_now--;
    if (measure->split)
        measure->size = (struct kw_size){0}; /* no part of it is big */
    if (!measure->failed) {
        count_would_be_refusals(sample, rule);
        kw_record_size(&sample->sighting, rule, measure->type, measure->size, "probe");
    }
    kw_event_publish(&(struct kw_event){KW_EVENT_MEASURED, worker, measure->key,
                                        .type = measure->type, .size = measure->size,
                                        .pool = sample->pool});
    free_sample(sample);
}

static void run_round(struct kw_task *task)
{
    struct kw_limits *admission = KW_CONTAINER(task, struct kw_limits, sampling);
    if (admission->worker->stopping)
        return;
    for (int i = 0;
         i < KEYS_A_ROUND && admission->samples && admission->sampling_now < MOST_IN_FLIGHT; i++) {
        struct kw_sample *sample = admission->samples;
        HASH_DEL(admission->samples, sample);
        admission->sampling_now++;
        kw_measure_start(&sample->measure, sample->pool);
    }
    if (admission->samples)
        kw_task_after(admission->worker, task, ROUND_US);
}

static struct kw_sample *new_sample(struct kw_client *client, uint32_t db, struct kw_str key,
                                    enum kw_key_type type)
{
    struct kw_pool *pool = kw_probe_pool(client, db);
    struct kw_sample *sample = pool ? malloc(sizeof *sample + key.len) : NULL;
    if (!sample)
        return NULL;
    struct kw_str copy = {sample->key, key.len};
    *sample = (struct kw_sample){.id = kw_key_id(db, key),
                                 .measure = {measured, copy, type, .with_bytes = true},
                                 .sighting = kw_sighting_of(client, db, copy),
                                 .pool = kw_pool_ref(pool)};
    memcpy(sample->key, key.ptr, key.len);
    return sample;
}

static struct kw_sample *enqueue(struct kw_client *client, uint32_t db, struct kw_str key,
                                 enum kw_key_type type, enum kw_suspicion suspicion)
{
    struct kw_limits *admission = client->worker->limits;
    if (HASH_COUNT(admission->samples) >= queue_room[suspicion] || key.len > KW_LONGEST_KEPT_KEY)
        return NULL;
    uint64_t id = kw_key_id(db, key);
    struct kw_sample *sample;
    HASH_FIND_BYHASHVALUE(hh, admission->samples, &id, sizeof id, (unsigned)id, sample);
    if (sample || !(sample = new_sample(client, db, key, type)))
        return sample;
    HASH_ADD_BYHASHVALUE(hh, admission->samples, id, sizeof id, (unsigned)id, sample);
    if (!sample->hh.tbl) {
        free_sample(sample);
        return NULL;
    }
    if (!admission->sampling.queue)
        kw_task_after(client->worker, &admission->sampling, ROUND_US);
    return sample;
}

void kw_sampler_suspect(struct kw_client *client, uint32_t db, struct kw_str key,
                        enum kw_key_type type, enum kw_suspicion suspicion)
{
    enqueue(client, db, key, type, suspicion);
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
    struct kw_limits *admission = client->worker->limits;
    const struct kw_command *command = call->command;
    bool moves = command->effect == KW_EFFECT_MOVES;
    struct kw_str key = call->argv[1 + moves];
    const struct kw_rule *rule = kw_client_rule(client, key);
    if (rule->max_elements.mode != KW_LIMIT_OBSERVE && rule->max_bytes.mode != KW_LIMIT_OBSERVE &&
        rule->buckets != KW_BUCKETS_AUTO)
        return false;
    enum kw_suspicion suspicion = kw_suspects_write(
        &admission->suspects, kw_key_id(client->db, key), rough_growth(call), limits_of(rule));
    if (KW_LIKELY(!suspicion))
        return false;
    if (suspicion == KW_SUSPICION_NEW && !kw_rule_is_watched(rule))
        return command->effect == KW_EFFECT_PUSHES;
    struct kw_sample *sample = enqueue(client, client->db, key, command->type, suspicion);
    if (sample && !moves && !kw_call_growth(call).capped)
        sample->write = command;
    return false;
}

void kw_sampler_start(struct kw_limits *admission)
{
    admission->sampling.run = run_round;
}

void kw_sampler_stop(struct kw_limits *admission)
{
    kw_task_cancel(&admission->sampling);
    struct kw_sample *sample = admission->samples;
    HASH_CLEAR(hh, admission->samples);
    while (sample) {
        struct kw_sample *next = sample->hh.next;
        free_sample(sample);
        sample = next;
    }
}

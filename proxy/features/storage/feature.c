/* The storage feature: each worker's state for split keys and compressed values. */
#include "proxy/pipeline/feature.h"

#include "proxy/features/storage/commands.h"
#include "proxy/features/storage/compress/state.h"
#include "proxy/features/storage/split/batches.h"
#include "proxy/features/storage/split/bucket_reads.h"
#include "proxy/features/storage/split/candidates.h"
#include "proxy/features/storage/split/explain.h"
#include "proxy/features/storage/split/form.h"
#include "proxy/features/storage/split/jobs/maintenance.h"

#include <assert.h>

static int start(struct kw_worker *worker)
{
    struct kw_split *split = worker->split = calloc(1, sizeof *split);
    if (!split || !(split->memos = calloc(KW_MEMO_SIZE, sizeof *split->memos)))
        return -ENOMEM;
    split->worker = worker;
    worker->compress = calloc(1, sizeof *worker->compress);
    worker->leases = calloc(1, sizeof *worker->leases);
    return worker->compress && worker->leases ? 0 : -ENOMEM;
}

static void tick(struct kw_worker *worker)
{
    kw_leases_tick(worker);
    worker->split->candidates.debt = 0;
    if (worker->control)
        kw_maintenance_tick(worker);
}

static void reconfigure(struct kw_worker *worker, KW_UNUSED const struct kw_config *old)
{
    kw_leases_reconfigure(worker);
}

static void stop(struct kw_worker *worker)
{
    struct kw_split *split = worker->split;
    if (worker->compress)
        kw_codec_free(&worker->compress->codec);
    free(worker->compress);
    kw_leases_free(worker);
    if (!split)
        return;
    kw_known_free(split);
    kw_candidates_free(split);
    kw_batches_free(split);
    kw_bucket_reads_free(split);
    free(split->memos);
    free(split);
}

static void on_event(const struct kw_event *event)
{
    struct kw_pool *pool = event->pool;
    if (event->kind != KW_EVENT_MEASURED || !pool)
        return;
    const struct kw_rule *rule =
        kw_policy_match(event->worker->config->policy, event->key, pool->db, pool->login->user);
    if (kw_rule_splits(rule, event->type) && event->size.length >= rule->max_elements.value)
        kw_split_consider(pool, event->key);
}

static void leave(struct kw_client *client)
{
    assert(!client->split || !client->split->slow_paths);
    free(client->split);
}

const struct kw_feature kw_storage_feature = {
    .start = start,
    .tick = tick,
    .reconfigure = reconfigure,
    .stop = stop,
    .leave = leave,
    .on_event = on_event,
    .commands = kw_storage_commands,
    .sections = (const struct kw_section[]){{"splitkeys", "Splitkeys", .write = NULL}, {0}},
    .explain = kw_split_explain,
};

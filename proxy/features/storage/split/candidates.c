#include "proxy/features/storage/split/candidates.h"

#include "policy/layout/sizing.h"
#include "protocol/write.h"
#include "proxy/features/storage/split/form.h"

enum {
    /* A command weighs one for each argument after its key, and for each of these many bytes. */
    BYTES_A_UNIT = 512,
    WEIGHT_A_MEASUREMENT = 512,
    HEAVY_WEIGHT = 128, /* of a command that may make a key big by itself */
    FREE_MEASUREMENTS_A_TICK = 8,
    MOST_WAITING = 1024,
    DELAY_MS = 50 /* so that one measurement follows a burst of commands */
};

struct candidate {
    struct kw_query query; /* under the proxy's login */
    struct kw_pool *pool;  /* the client's login, which chooses the rule */
    struct candidate *next;
    bool is_hash;
};

/* A key is measured after the write that it was met in. */
struct candidate_write {
    struct kw_observer observer;
    struct candidate *candidate;
};

struct kw_candidates {
    struct kw_split *split;
    size_t credit, count;
    struct candidate *waiting;
    struct kw_task measure;
};

static void take_size(struct kw_query *query, struct kw_str replies)
{
    struct candidate *candidate = (struct candidate *)query;
    int64_t count = kw_value_next(&replies).number, bytes = kw_value_next(&replies).number;
    struct kw_str encoding = kw_value_next(&replies).text;
    if (kw_size_is_worth_splitting((uint64_t)count, (uint64_t)bytes,
                                   kw_str_is(encoding, "listpack") ||
                                       kw_str_is(encoding, "intset")))
        kw_split_consider(candidate->pool, query->key);
    kw_pool_unref(candidate->pool);
}

static void measure_all(struct kw_task *task)
{
    struct kw_candidates *all = KW_CONTAINER(task, struct kw_candidates, measure);
    struct kw_worker *worker = all->split->worker;
    for (struct candidate *each; !worker->stopping && (each = all->waiting);) {
        all->waiting = each->next;
        all->count--;
        struct kw_str key = each->query.key;
        kw_memo_set(all->split, KW_MEMO_MEASURED, each->pool->db, key, 0);
        KW_SCOPED_BUF(commands);
        KW_WRITE_COMMAND(&commands, each->is_hash ? KW_STR("HLEN") : KW_STR("SCARD"), key);
        KW_WRITE_COMMAND(&commands, KW_STR("MEMORY"), KW_STR("USAGE"), key);
        KW_WRITE_COMMAND(&commands, KW_STR("OBJECT"), KW_STR("ENCODING"), key);
        kw_query_send(&each->query, &commands, 3, take_size);
    }
}

static struct kw_candidates *candidates_of(struct kw_split *split)
{
    if (!split->candidates && (split->candidates = malloc(sizeof *split->candidates))) {
        *split->candidates = (struct kw_candidates){split, .measure.run = measure_all};
        kw_candidates_tick(split);
    }
    return split->candidates;
}

static void enqueue(struct candidate *candidate)
{
    struct kw_worker *worker = candidate->pool->worker;
    struct kw_candidates *all = worker->split->candidates;
    candidate->next = all->waiting;
    all->waiting = candidate;
    if (!all->measure.queue && !worker->stopping)
        kw_task_after(worker, &all->measure, 1000UL * DELAY_MS);
}

static struct kw_str written(struct kw_observer *observer, struct kw_str reply,
                             KW_UNUSED struct kw_buf *scratch)
{
    enqueue(((struct candidate_write *)observer)->candidate);
    return reply;
}

void kw_candidate_meet(struct kw_request *request)
{
    struct kw_client *client = request->client;
    const struct kw_call *call = request->call;
    struct kw_candidates *all = candidates_of(client->worker->split);
    if (!all)
        return;
    struct kw_str key = call->argv[call->command->effect == KW_EFFECT_MOVES ? 2 : 1];
    bool writes = call->command->flags & KW_WRITES;
    size_t weight = writes ? call->argc + call->raw.len / BYTES_A_UNIT : 1;
    all->credit += weight;
    if (all->count == MOST_WAITING ||
        (weight < HEAVY_WEIGHT &&
         (all->credit < WEIGHT_A_MEASUREMENT ||
          !kw_memo_once(all->split, KW_MEMO_MEASURED, client->db, key, 2UL * DELAY_MS))))
        return;
    struct kw_pool *pool = kw_pool_get(client->pool->login, client->db, 2);
    struct candidate *candidate =
        pool ? kw_query_new(kw_pool_of_proxy(client->worker, client->db, 2), key, sizeof *candidate)
             : NULL;
    if (!candidate)
        return;
    candidate->pool = kw_pool_ref(pool);
    candidate->is_hash = call->command->type == KW_TYPE_HASH;
    all->count++;
    all->credit -= KW_MIN(all->credit, (size_t)WEIGHT_A_MEASUREMENT);
    struct candidate_write *write =
        writes ? kw_request_observe(request, sizeof *write, written) : NULL;
    if (write)
        write->candidate = candidate;
    else
        enqueue(candidate);
}

void kw_candidates_tick(struct kw_split *split)
{
    if (split->candidates)
        split->candidates->credit = (size_t)FREE_MEASUREMENTS_A_TICK * WEIGHT_A_MEASUREMENT;
}

void kw_candidates_free(struct kw_split *split)
{
    struct kw_candidates *all = split->candidates;
    if (!all)
        return;
    kw_task_cancel(&all->measure);
    for (struct candidate *each; (each = all->waiting);) {
        all->waiting = each->next;
        kw_pool_unref(each->pool);
        kw_pool_unref(each->query.pool);
        free(each);
    }
    free(all);
}

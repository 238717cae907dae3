#include "proxy/features/storage/split/candidates.h"

#include "policy/layout/sizing.h"
#include "protocol/write.h"
#include "proxy/features/storage/split/form.h"

enum {
    /* A command weighs one for each argument after its key, and for each of these many bytes. */
    BYTES_A_UNIT = 512,
    WEIGHT_A_MEASUREMENT = 512,
    HEAVY_WEIGHT = 128,                   /* of a command that may make a key big by itself */
    MOST_DEBT = 8 * WEIGHT_A_MEASUREMENT, /* so each tick has some measurements for free */
    MOST_WAITING = 1024,
    DELAY_MS = 50 /* so that one measurement follows a burst of commands */
};

struct kw_split_candidate {
    struct kw_query query; /* under the proxy's login */
    struct kw_pool *pool;  /* the client's login, which chooses the rule */
    struct kw_split_candidate *next;
    bool is_hash;
};

/* A key is measured after the write that it was met in. */
struct candidate_write {
    struct kw_observer observer;
    struct kw_split_candidate *candidate;
};

static void take_size(struct kw_query *query, struct kw_str replies)
{
    struct kw_split_candidate *candidate = (struct kw_split_candidate *)query;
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
    struct kw_worker *worker = KW_CONTAINER(all, struct kw_split, candidates)->worker;
    for (struct kw_split_candidate *each; !worker->stopping && (each = all->waiting);) {
        all->waiting = each->next;
        all->count--;
        struct kw_str key = each->query.key;
        kw_memo_set(worker->split, KW_MEMO_MEASURED, each->pool->db, key, 0);
        KW_SCOPED_BUF(commands);
        KW_WRITE_COMMAND(&commands, each->is_hash ? KW_STR("HLEN") : KW_STR("SCARD"), key);
        KW_WRITE_COMMAND(&commands, KW_STR("MEMORY"), KW_STR("USAGE"), key);
        KW_WRITE_COMMAND(&commands, KW_STR("OBJECT"), KW_STR("ENCODING"), key);
        kw_query_send(&each->query, &commands, 3, take_size);
    }
}

static void enqueue(struct kw_split_candidate *candidate)
{
    struct kw_worker *worker = candidate->pool->worker;
    struct kw_candidates *all = &worker->split->candidates;
    all->measure.run = measure_all;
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
    struct kw_candidates *all = &client->worker->split->candidates;
    struct kw_str key = call->argv[call->command->effect == KW_EFFECT_MOVES ? 2 : 1];
    bool writes = call->command->flags & KW_WRITES;
    size_t weight = writes ? call->argc + call->raw.len / BYTES_A_UNIT : 1;
    all->debt -= (int64_t)weight;
    if (all->count == MOST_WAITING ||
        (weight < HEAVY_WEIGHT &&
         (all->debt > MOST_DEBT - WEIGHT_A_MEASUREMENT ||
          !kw_memo_once(client->worker->split, KW_MEMO_MEASURED, client->db, key, 2UL * DELAY_MS))))
        return;
    struct kw_pool *pool = kw_pool_get(client->pool->login, client->db, 2);
    struct kw_split_candidate *candidate =
        pool ? kw_query_new(kw_pool_of_proxy(client->worker, client->db, 2), key, sizeof *candidate)
             : NULL;
    if (!candidate)
        return;
    candidate->pool = kw_pool_ref(pool);
    candidate->is_hash = call->command->type == KW_TYPE_HASH;
    all->count++;
    all->debt = KW_MIN(all->debt + WEIGHT_A_MEASUREMENT, MOST_DEBT);
    struct candidate_write *write =
        writes ? kw_request_observe(request, sizeof *write, written) : NULL;
    if (write)
        write->candidate = candidate;
    else
        enqueue(candidate);
}

void kw_candidates_free(struct kw_split *split)
{
    kw_task_cancel(&split->candidates.measure);
    for (struct kw_split_candidate *each; (each = split->candidates.waiting);) {
        split->candidates.waiting = each->next;
        kw_pool_unref(each->pool);
        kw_pool_unref(each->query.pool);
        free(each);
    }
}

#include "proxy/features/storage/split/candidates.h"

#include "policy/layout/sizing.h"
#include "protocol/write.h"
#include "proxy/features/storage/split/stage.h"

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
    struct kw_waiter waiter;
    struct kw_pool *pool;
    struct kw_waiter *to; /* of the command, until that has run */
    struct candidate *next;
    bool is_hash;
    struct kw_str key;
    char bytes[];
};

struct kw_candidates {
    struct kw_split *split;
    size_t credit, count;
    struct candidate *waiting;
    struct kw_task measure;
};

static void free_candidate(struct candidate *candidate)
{
    kw_pool_unref(candidate->pool);
    free(candidate);
}

static void take_size(struct kw_waiter *waiter, struct kw_str replies)
{
    struct candidate *candidate = KW_CONTAINER(waiter, struct candidate, waiter);
    int64_t count = kw_value_next(&replies).number, bytes = kw_value_next(&replies).number;
    struct kw_str encoding = kw_value_next(&replies).text;
    if (kw_size_is_worth_splitting((uint64_t)count, (uint64_t)bytes,
                                   kw_str_is(encoding, "listpack") ||
                                       kw_str_is(encoding, "intset")))
        kw_split_consider(candidate->pool, candidate->key);
    free_candidate(candidate);
}

static void measure_all(struct kw_task *task)
{
    struct kw_candidates *all = KW_CONTAINER(task, struct kw_candidates, measure);
    struct kw_worker *worker = all->split->worker;
    for (struct candidate *each; !worker->stopping && (each = all->waiting);) {
        all->waiting = each->next;
        all->count--;
        each->waiter.done = take_size;
        kw_memo_set(all->split, KW_MEMO_MEASURED, each->pool->db, each->key, 0);
        KW_SCOPED_BUF(commands);
        KW_WRITE_COMMAND(&commands, each->is_hash ? KW_STR("HLEN") : KW_STR("SCARD"), each->key);
        KW_WRITE_COMMAND(&commands, KW_STR("MEMORY"), KW_STR("USAGE"), each->key);
        KW_WRITE_COMMAND(&commands, KW_STR("OBJECT"), KW_STR("ENCODING"), each->key);
        struct kw_backend_request outbound = {kw_buf_str(&commands), 3,
                                              .slot = kw_backend_slot(worker, each->key)};
        kw_route_as(commands.failed ? NULL : kw_pool_of_proxy(worker, each->pool->db, 2), &outbound,
                    &each->waiter);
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

static void command_ran(struct kw_waiter *waiter, struct kw_str reply)
{
    struct candidate *candidate = KW_CONTAINER(waiter, struct candidate, waiter);
    struct kw_worker *worker = candidate->pool->worker;
    struct kw_candidates *all = worker->split->candidates;
    kw_waiter_done(candidate->to, reply);
    candidate->next = all->waiting;
    all->waiting = candidate;
    if (!all->measure.queue && !worker->stopping)
        kw_task_after(worker, &all->measure, 1000UL * DELAY_MS);
}

struct kw_waiter *kw_candidate_meet(struct kw_client *client, const struct kw_call *call,
                                    struct kw_waiter *to)
{
    struct kw_candidates *all = candidates_of(client->worker->split);
    if (!all)
        return to;
    struct kw_str key = call->argv[call->command->effect == KW_EFFECT_MOVES ? 2 : 1];
    bool writes = call->command->flags & KW_WRITES;
    size_t weight = writes ? call->argc + call->raw.len / BYTES_A_UNIT : 1;
    all->credit += weight;
    if (all->count == MOST_WAITING ||
        (weight < HEAVY_WEIGHT &&
         (all->credit < WEIGHT_A_MEASUREMENT ||
          !kw_memo_once(all->split, KW_MEMO_MEASURED, client->db, key, 2UL * DELAY_MS))))
        return to;
    struct kw_pool *pool = kw_pool_get(client->pool->login, client->db, 2);
    struct candidate *candidate = pool ? malloc(sizeof *candidate + key.len) : NULL;
    if (!candidate)
        return to;
    *candidate = (struct candidate){.waiter.done = command_ran,
                                    .pool = kw_pool_ref(pool),
                                    .to = writes ? kw_client_reply_slot(client, to) : &kw_ignore,
                                    .is_hash = call->command->type == KW_TYPE_HASH,
                                    .key = {candidate->bytes, key.len}};
    memcpy(candidate->bytes, key.ptr, key.len);
    all->count++;
    all->credit -= KW_MIN(all->credit, (size_t)WEIGHT_A_MEASUREMENT);
    if (writes)
        return &candidate->waiter;
    command_ran(&candidate->waiter, KW_STR(""));
    return to;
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
        free_candidate(each);
    }
    free(all);
}

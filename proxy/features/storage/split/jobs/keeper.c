#include "proxy/features/storage/split/jobs/keeper.h"

#include "policy/layout/names.h"
#include "proxy/features/storage/split/jobs/jobs.h"
#include "proxy/features/storage/split/jobs/records.h"
#include "proxy/features/storage/split/lease.h"
#include "proxy/features/storage/split/stage.h"
#include "proxy/jobs/walk.h"
#include "proxy/runtime/server.h"

#include <stdio.h>

enum {
    MOST_ERRANDS = 20000,
    CONSIDER_AGAIN_MS = 500,
    DISCOVERY_TICKS = 100,
    AGENDA_POLL_MS = 250,
    AGENDA_PAGE = 512,
    SWEEP_CLAIM_MS = 60000 /* the sweep itself then says when the next is due */
};

/* Something that a worker asks of the keeper. */
struct errand {
    struct kw_broadcast broadcast;
    uint32_t db;
    struct kw_str key, text; /* a user's name or a layout's prefix */
    uint32_t buckets;
    enum kw_evidence evidence;
    bool unlisted;
    char bytes[];
};

static void end_errand(struct kw_broadcast *broadcast)
{
    broadcast->origin->split->errands--;
    free(KW_CONTAINER(broadcast, struct errand, broadcast));
}

static void send_errand(struct kw_worker *worker, struct errand model,
                        void (*visit)(struct kw_broadcast *, struct kw_worker *))
{
    struct errand *errand = worker->split->errands < MOST_ERRANDS
                                ? malloc(sizeof *errand + model.key.len + model.text.len)
                                : NULL;
    if (!errand)
        return;
    *errand = model;
    errand->broadcast = (struct kw_broadcast){.visit = visit, .done = end_errand};
    errand->key.ptr = memcpy(errand->bytes, model.key.ptr, model.key.len);
    errand->text.ptr = memcpy(errand->bytes + model.key.len, model.text.ptr, model.text.len);
    worker->split->errands++;
    kw_broadcast_to(&errand->broadcast, worker, worker->server->control);
}

static void offer_move(struct kw_broadcast *broadcast, struct kw_worker *control)
{
    const struct errand *errand = KW_CONTAINER(broadcast, struct errand, broadcast);
    kw_move_offer(control, errand->db, errand->key, errand->text, errand->unlisted);
}

void kw_keeper_look(struct kw_pool *pool, struct kw_str key, enum kw_look look)
{
    struct errand errand = {.db = pool->db, .key = key, .text = pool->login->user};
    errand.unlisted = look == KW_LOOK_UNLISTED;
    send_errand(pool->worker, errand, offer_move);
}

void kw_split_consider(struct kw_pool *pool, struct kw_str key)
{
    const struct kw_lease *lease = kw_lease_find(pool->worker->split, pool->db);
    if (lease && kw_now_ms(pool->worker) < lease->claim_after_ms)
        return;
    if (kw_memo_once(pool->worker->split, KW_MEMO_CONSIDERED, pool->db, key, CONSIDER_AGAIN_MS))
        kw_keeper_look(pool, key, KW_LOOK_BY_RULE);
}

static void tend_layout(struct kw_broadcast *broadcast, struct kw_worker *control)
{
    const struct errand *errand = KW_CONTAINER(broadcast, struct errand, broadcast);
    struct kw_job *job =
        kw_reclaim_offer(control, errand->db, errand->key,
                         (struct kw_layout){errand->buckets, errand->text}, errand->evidence);
    if (job)
        job->again = true;
}

void kw_keeper_tend(struct kw_worker *worker, uint32_t db, struct kw_str key,
                    const struct kw_marker *marker, enum kw_evidence evidence)
{
    const struct kw_layout layouts[] = {marker->layout, marker->old};
    for (int at = 0; at < 1 + kw_marker_is_moving(marker); at++) {
        struct errand errand = {.db = db, .key = key, .text = layouts[at].prefix};
        errand.buckets = layouts[at].buckets;
        errand.evidence = evidence;
        send_errand(worker, errand, tend_layout);
    }
}

/* Follows one db's agenda for as long as the db has a registry. */
struct watch {
    struct kw_job job;
    char eviction[24];
};

static void poll_turn(struct kw_job *job, struct kw_str reply);

static void start_chore(struct kw_job *job, struct kw_chore chore)
{
    kw_agenda_post(job, chore, (int64_t)kw_unix_ms() + KW_CHORE_RETRY_MS);
    if (chore.layout.prefix.len)
        kw_reclaim_offer(job->worker, job->db, chore.key, chore.layout, KW_EVIDENCE_DUE);
    else
        kw_move_resume(job->worker, job->db, chore.key, false);
}

static void take_chores(struct kw_job *job, struct kw_str reply)
{
    struct kw_value members = kw_value_of(reply);
    bool more = members.number == AGENDA_PAGE;
    while (members.number--) {
        struct kw_chore chore;
        if (kw_agenda_parse(kw_value_next(&members.items).text, &chore))
            start_chore(job, chore);
    }
    kw_job_sleep(job, more ? AGENDA_POLL_MS / 10 : AGENDA_POLL_MS, poll_turn);
}

static void take_turn(struct kw_job *job, struct kw_str reply)
{
    struct watch *watch = (struct watch *)job;
    struct kw_value turn = kw_value_of(reply);
    if (turn.type != '*')
        return kw_job_end(job, KW_JOB_DONE, "there is no registry");
    bool due = kw_value_next(&turn.items).number;
    struct kw_str eviction = kw_value_next(&turn.items).text;
    due |= eviction.len && !kw_str_equal(eviction, kw_str_of(watch->eviction));
    snprintf(watch->eviction, sizeof watch->eviction, "%.*s", (int)eviction.len,
             eviction.len ? eviction.ptr : "");
    struct kw_job *sweep = due ? kw_sweep_new(job->worker, job->db) : NULL;
    if (sweep)
        kw_job_offer(sweep, KW_STR(""));

    struct kw_buf *out = kw_job_request(job);
    kw_write_array(out, 7);
    kw_write_word(out, "ZRANGEBYSCORE");
    kw_write_bulk(out, KW_AGENDA);
    kw_write_word(out, "-inf");
    kw_write_bulk_int(out, (int64_t)kw_unix_ms());
    kw_write_word(out, "LIMIT");
    kw_write_bulk_int(out, 0);
    kw_write_bulk_int(out, AGENDA_PAGE);
    kw_job_send(job, KW_AGENDA, 0, take_chores);
}

static void poll_turn(struct kw_job *job, KW_UNUSED struct kw_str reply)
{
    kw_sweep_write_turn(kw_job_request(job), SWEEP_CLAIM_MS, false);
    kw_job_send(job, KW_REGISTRY, 0, take_turn);
}

static void take_usage(struct kw_job *job, struct kw_str reply)
{
    if (kw_value_of(reply).type == ':' || kw_reply_has_code(reply, "ERR"))
        poll_turn(job, reply);
    else
        kw_job_end(job, KW_JOB_DONE, "there is no registry");
}

/* A db with no registry sees no script, and no keyspace miss. */
static void start_watch(struct kw_job *job, KW_UNUSED struct kw_str reply)
{
    KW_WRITE_COMMAND(kw_job_request(job), KW_STR("MEMORY"), KW_STR("USAGE"), KW_REGISTRY);
    kw_job_send(job, KW_REGISTRY, KW_JOB_SEES_ERRORS, take_usage);
}

static void offer(struct kw_worker *control, const struct kw_job_kind *kind, uint32_t db)
{
    struct kw_job *job = kw_job_new(control, kind, db, KW_STR(""));
    if (job)
        kw_job_offer(job, KW_STR(""));
}

static const struct kw_job_kind watch_kind = {"watch", sizeof(struct watch), .start = start_watch};

static void offer_watch(struct kw_broadcast *broadcast, struct kw_worker *control)
{
    offer(control, &watch_kind, KW_CONTAINER(broadcast, struct errand, broadcast)->db);
}

void kw_keeper_watch(struct kw_worker *worker, uint32_t db)
{
    send_errand(worker, (struct errand){.db = db, .key = KW_STR(""), .text = KW_STR("")},
                offer_watch);
}

static void take_keyspace(struct kw_job *job, struct kw_str reply)
{
    struct kw_str info = kw_value_of(reply).text;
    uint64_t keys;
    for (uint32_t db; kw_keyspace_take(&info, &db, &keys);)
        offer(job->worker, &watch_kind, db);
    kw_job_end(job, KW_JOB_DONE, "the dbs are known");
}

/* An idle proxy, too, takes over what a dead one left. The spelling keeps this out of MONITOR. */
static void discover(struct kw_job *job, KW_UNUSED struct kw_str reply)
{
    KW_WRITE_COMMAND(kw_job_request(job), KW_STR("infO"), KW_STR("keyspace"));
    kw_job_send(job, KW_REGISTRY, 0, take_keyspace);
}

void kw_keeper_tick(struct kw_worker *control)
{
    static const struct kw_job_kind kind = {"discover", sizeof(struct kw_job), .start = discover};
    if (control->ticks % DISCOVERY_TICKS == 1)
        offer(control, &kind, 0);
}

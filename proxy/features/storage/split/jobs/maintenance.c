#include "proxy/features/storage/split/jobs/maintenance.h"

#include "policy/layout/names.h"
#include "proxy/features/storage/split/form.h"
#include "proxy/features/storage/split/jobs/jobs.h"
#include "proxy/features/storage/split/jobs/records.h"
#include "proxy/jobs/walk.h"
#include "proxy/jobs/write.h"
#include "proxy/runtime/control.h"
#include "proxy/shared/registry.h"

#include <stdio.h>

enum {
    MOST_NOTICES = 20000, /* of one worker, on their way */
    CONSIDER_AGAIN_MS = 500,
    DISCOVERY_TICKS = 100,
    AGENDA_POLL_MS = 250,
    AGENDA_PAGE = 512,
    SWEEP_CLAIM_MS = 60000 /* the sweep itself then says when the next is due */
};

/* Tells the control worker of a key. The call's strings are the key, and a user's name or a
 * layout's prefix. */
struct maintenance_notice {
    struct kw_control_call call;
    uint32_t db, buckets;
    enum kw_evidence evidence;
    bool unlisted;
};

static void end_notice(struct kw_control_call *call)
{
    call->origin->split->maintenance_notices--;
}

static void notify(struct kw_worker *worker, struct kw_str key, struct kw_str text,
                   void (*work)(struct kw_control_call *, struct kw_worker *),
                   struct maintenance_notice notice)
{
    if (worker->split->maintenance_notices == MOST_NOTICES)
        return;
    worker->split->maintenance_notices++;
    notice.call = (struct kw_control_call){worker, work, end_notice, .strings = {key, text}};
    kw_call_control(&notice.call, sizeof notice);
}

static void offer_move(struct kw_control_call *call, struct kw_worker *control)
{
    const struct maintenance_notice *notice = (struct maintenance_notice *)call;
    kw_move_offer(
        control, notice->db, call->strings[0],
        (struct kw_move_options){KW_GOAL_BY_RULE, call->strings[1], .unlisted = notice->unlisted});
}

void kw_maintain_key(struct kw_pool *pool, struct kw_str key, bool unlisted)
{
    notify(pool->worker, key, pool->login->user, offer_move,
           (struct maintenance_notice){.db = pool->db, .unlisted = unlisted});
}

void kw_split_consider(struct kw_pool *pool, struct kw_str key)
{
    const struct kw_lease *lease = kw_lease_find(pool->worker, pool->db);
    if (lease && kw_now_ms(pool->worker) < lease->denied_until_ms)
        return;
    if (kw_memo_once(pool->worker->split, KW_MEMO_CONSIDERED, pool->db, key, CONSIDER_AGAIN_MS))
        kw_maintain_key(pool, key, false);
}

static void offer_reclaim(struct kw_control_call *call, struct kw_worker *control)
{
    const struct maintenance_notice *notice = (struct maintenance_notice *)call;
    struct kw_job *job =
        kw_reclaim_offer(control, notice->db, call->strings[0],
                         (struct kw_layout){notice->buckets, call->strings[1]}, notice->evidence);
    if (job)
        job->again = true;
}

void kw_maintain_buckets(struct kw_worker *worker, uint32_t db, struct kw_str key,
                         const struct kw_marker *marker, enum kw_evidence evidence)
{
    const struct kw_layout layouts[] = {marker->layout, marker->old};
    for (int at = 0; at < 1 + kw_marker_is_moving(marker); at++)
        notify(worker, key, layouts[at].prefix, offer_reclaim,
               (struct maintenance_notice){.db = db, layouts[at].buckets, evidence});
}

/* Follows one db's agenda for as long as the db has a registry. */
struct agenda_poller {
    struct kw_job job;
    char eviction[24];
};

static void poll_agenda(struct kw_job *job, struct kw_str reply);

static void take_due_entries(struct kw_job *job, struct kw_str reply)
{
    struct kw_value members = kw_value_of(reply);
    bool more = members.number == AGENDA_PAGE;
    while (members.number--) {
        struct kw_agenda_entry entry;
        if (!kw_agenda_parse(kw_value_next(&members.items).text, &entry))
            continue;
        kw_agenda_post(job, entry, (int64_t)kw_unix_ms() + KW_AGENDA_RETRY_MS);
        if (entry.layout.prefix.len)
            kw_reclaim_offer(job->worker, job->db, entry.key, entry.layout, KW_EVIDENCE_DUE);
        else
            kw_move_resume(job->worker, job->db, entry.key, false);
    }
    kw_job_sleep(job, more ? AGENDA_POLL_MS / 10 : AGENDA_POLL_MS, poll_agenda);
}

/* A sweep is due when this proxy has claimed it, or the eviction policy has changed. */
static void take_sweep_claim(struct kw_job *job, struct kw_str reply)
{
    struct agenda_poller *poller = (struct agenda_poller *)job;
    struct kw_value turn = kw_value_of(reply);
    if (turn.type != '*')
        return kw_job_end(job, KW_JOB_DONE, "there is no registry");
    bool due = kw_value_next(&turn.items).number;
    struct kw_str eviction = kw_value_next(&turn.items).text;
    due |= eviction.len && !kw_str_equal(eviction, kw_str_of(poller->eviction));
    snprintf(poller->eviction, sizeof poller->eviction, "%.*s", (int)eviction.len,
             eviction.len ? eviction.ptr : "");
    if (due)
        kw_sweep_offer(job->worker, job->db);

    KW_WRITE_COMMAND(kw_job_request(job), KW_STR("ZRANGEBYSCORE"), KW_AGENDA, KW_STR("-inf"),
                     KW_NUMBER(kw_unix_ms()), KW_STR("LIMIT"), KW_NUMBER(0),
                     KW_NUMBER(AGENDA_PAGE));
    kw_job_send(job, KW_AGENDA, 0, take_due_entries);
}

static void poll_agenda(struct kw_job *job, KW_UNUSED struct kw_str reply)
{
    kw_sweep_turn(job, SWEEP_CLAIM_MS, false, take_sweep_claim);
}

static void take_usage(struct kw_job *job, struct kw_str reply)
{
    if (kw_value_of(reply).type == ':' || kw_reply_has_code(reply, "ERR"))
        poll_agenda(job, reply);
    else
        kw_job_end(job, KW_JOB_DONE, "there is no registry");
}

/* Tests for a registry in a way that runs no script and counts as no keyspace miss. */
static void start_polling(struct kw_job *job, KW_UNUSED struct kw_str reply)
{
    KW_WRITE_COMMAND(kw_job_request(job), KW_STR("MEMORY"), KW_STR("USAGE"), KW_REGISTRY);
    kw_job_send(job, KW_REGISTRY, KW_JOB_SEES_ERRORS, take_usage);
}

static void offer_poller(struct kw_worker *control, uint32_t db)
{
    static const struct kw_job_kind kind = {"poll-agenda", sizeof(struct agenda_poller),
                                            .start = start_polling};
    kw_job_offer(kw_job_new(control, &kind, db, KW_STR("")), KW_STR(""));
}

static void take_db(struct kw_control_call *call, struct kw_worker *control)
{
    offer_poller(control, ((struct maintenance_notice *)call)->db);
}

void kw_maintain_db(struct kw_worker *worker, uint32_t db)
{
    notify(worker, KW_STR(""), KW_STR(""), take_db, (struct maintenance_notice){.db = db});
}

static void take_keyspace(struct kw_job *job, struct kw_str reply)
{
    struct kw_str info = kw_value_of(reply).text;
    for (uint32_t db; kw_keyspace_take(&info, &db) >= 0;)
        offer_poller(job->worker, db);
    kw_job_end(job, KW_JOB_DONE, "the dbs are known");
}

/* Finds the dbs that have an agenda, so that a proxy with no clients also takes over from one that
 * has died. The odd spelling lets the proxy keep this out of MONITOR. */
static void discover(struct kw_job *job, KW_UNUSED struct kw_str reply)
{
    KW_WRITE_COMMAND(kw_job_request(job), KW_STR("infO"), KW_STR("keyspace"));
    kw_job_send(job, KW_REGISTRY, 0, take_keyspace);
}

void kw_maintenance_tick(struct kw_worker *control)
{
    static const struct kw_job_kind kind = {"discover", sizeof(struct kw_job), .start = discover};
    if (control->ticks % DISCOVERY_TICKS == 1)
        kw_job_offer(kw_job_new(control, &kind, 0, KW_STR("")), KW_STR(""));
}

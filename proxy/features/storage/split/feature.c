/* The split feature's state and its KEYWEIR commands. */
#include "proxy/pipeline/feature.h"

#include "proxy/features/storage/split/batches.h"
#include "proxy/features/storage/split/candidates.h"
#include "proxy/features/storage/split/explain.h"
#include "proxy/features/storage/split/jobs/jobs.h"
#include "proxy/features/storage/split/jobs/keeper.h"
#include "proxy/features/storage/split/lease.h"
#include "proxy/features/storage/split/rounds.h"
#include "proxy/features/storage/split/stage.h"
#include "proxy/jobs/admin.h"

static int start(struct kw_worker *worker)
{
    struct kw_split *split = worker->split = calloc(1, sizeof *split);
    if (!split || !(split->memos = calloc(KW_MEMO_SIZE, sizeof *split->memos)))
        return -ENOMEM;
    split->worker = worker;
    return uv_random(NULL, NULL, &split->random, sizeof split->random, 0, NULL);
}

static void tick(struct kw_worker *worker)
{
    kw_leases_tick(worker->split);
    kw_candidates_tick(worker->split);
    if (worker->ticks % 50 == 0)
        kw_rights_sweep(worker->split, false);
    if (worker->control)
        kw_keeper_tick(worker);
}

static void reconfigure(struct kw_worker *worker, KW_UNUSED const struct kw_config *old)
{
    kw_leases_review(worker->split);
}

static void stop(struct kw_worker *worker)
{
    struct kw_split *split = worker->split;
    if (!split)
        return;
    kw_leases_free(split);
    kw_rights_sweep(split, true);
    kw_known_free(split);
    kw_candidates_free(split);
    kw_batches_free(split);
    kw_rounds_free(split);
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

/* Reads what follows the key. Only SPLIT has a bucket count, with or without its keyword. */
static bool read_options(struct kw_admin_request *request, struct kw_move_order *order)
{
    bool splits = order->goal == KW_GOAL_SPLIT;
    for (uint32_t at = 1; at < request->argc; at++) {
        struct kw_str word = request->argv[at];
        struct kw_str value = at + 1 < request->argc ? request->argv[at + 1] : KW_STR("");
        bool named = kw_str_is(word, "buckets");
        int64_t buckets;
        if (splits && kw_str_is(word, "force")) {
            order->force = true;
        } else if (splits && kw_str_to_int(named ? value : word, &buckets) && buckets >= 1 &&
                   buckets <= KW_MOST_BUCKETS) {
            order->buckets = (uint32_t)buckets;
            at += named;
        } else if (kw_str_is(word, "pace") &&
                   (kw_str_is(value, "gentle") || kw_str_is(value, "adaptive"))) {
            order->pace = kw_str_is(value, "gentle") ? KW_PACE_GENTLE : KW_PACE_ADAPTIVE;
            at++;
        } else {
            kw_write_error(&request->reply, "ERR after the key, expected %sPACE adaptive|gentle",
                           splits ? "BUCKETS and a count from 1 to 16777216, FORCE or " : "");
            return false;
        }
    }
    return true;
}

static bool read_order(struct kw_worker *control, struct kw_admin_request *request, uint32_t db,
                       struct kw_move_order *order)
{
    order->pace = kw_policy_match(control->config->policy, request->argv[0], db, order->user)->pace;
    return read_options(request, order);
}

static struct kw_job *make_split(struct kw_worker *control, struct kw_admin_request *request,
                                 uint32_t db, struct kw_str user)
{
    struct kw_move_order order = {.goal = KW_GOAL_SPLIT, .user = user};
    if (control->config->proxy.observe) {
        kw_write_error(&request->reply, "UNSUPPORTED A proxy that observes splits nothing new; "
                                        "use one that runs without --observe");
        return NULL;
    }
    return read_order(control, request, db, &order)
               ? kw_move_new(control, db, request->argv[0], &order)
               : NULL;
}

static struct kw_job *make_merge(struct kw_worker *control, struct kw_admin_request *request,
                                 uint32_t db, struct kw_str user)
{
    struct kw_move_order order = {.goal = KW_GOAL_MERGE, .user = user};
    return read_order(control, request, db, &order)
               ? kw_move_new(control, db, request->argv[0], &order)
               : NULL;
}

static struct kw_job *make_verify(struct kw_worker *control, struct kw_admin_request *request,
                                  uint32_t db, struct kw_str user)
{
    struct kw_move_order order = {.user = user};
    return read_order(control, request, db, &order)
               ? kw_verify_new(control, db, request->argv[0], order.pace)
               : NULL;
}

/* Whether the keyword stands at `at`, as the last argument. Fails the request on anything else. */
static bool read_keyword(struct kw_admin_request *request, uint32_t at, const char *keyword,
                         bool *given)
{
    *given = request->argc > at;
    if (!*given || kw_str_is(request->argv[at], keyword))
        return true;
    kw_write_error(&request->reply, "ERR expected %s or nothing", keyword);
    return false;
}

static struct kw_job *make_merge_all(struct kw_worker *control, struct kw_admin_request *request,
                                     KW_UNUSED uint32_t db, KW_UNUSED struct kw_str user)
{
    bool dry_run;
    return read_keyword(request, 0, "DRYRUN", &dry_run) ? kw_backout_new(control, dry_run) : NULL;
}

static struct kw_job *make_repair(struct kw_worker *control, struct kw_admin_request *request,
                                  uint32_t db, KW_UNUSED struct kw_str user)
{
    bool accepts;
    return read_keyword(request, 1, "ACCEPTLOSS", &accepts)
               ? kw_repair_new(control, db, request->argv[0], accepts)
               : NULL;
}

static struct kw_job *make_orphans(struct kw_worker *control, struct kw_admin_request *request,
                                   KW_UNUSED uint32_t db, KW_UNUSED struct kw_str user)
{
    bool frees;
    return read_keyword(request, 0, "FREE", &frees) ? kw_orphans_new(control, frees, NULL) : NULL;
}

static void run_repair(struct kw_admin_request *request)
{
    kw_admin_start_job(request, make_repair);
}

static void run_orphans(struct kw_admin_request *request)
{
    kw_admin_start_job(request, make_orphans);
}

static void run_split(struct kw_admin_request *request)
{
    kw_admin_start_job(request, make_split);
}

static void run_merge(struct kw_admin_request *request)
{
    kw_admin_start_job(request, make_merge);
}

static void run_verify(struct kw_admin_request *request)
{
    kw_admin_start_job(request, make_verify);
}

static void run_merge_all(struct kw_admin_request *request)
{
    kw_admin_start_job(request, make_merge_all);
}

const struct kw_feature kw_split_feature = {
    .start = start,
    .tick = tick,
    .reconfigure = reconfigure,
    .stop = stop,
    .on_event = on_event,
    .commands =
        (const struct kw_admin_command[]){
            {"SPLIT", "key [BUCKETS n] [FORCE] [PACE pace]",
             "Start a job that moves a hash or set into buckets.", 1, 6, run_split},
            {"MERGE", "key [PACE pace]", "Start a job that makes a split key plain again.", 1, 3,
             run_merge},
            {"MERGEALL", "[DRYRUN]", "Start a job that takes all of keyweir's out of Redis.", 0, 1,
             run_merge_all},
            {"VERIFY", "key [PACE pace]", "Start a job that checks a hash or set.", 1, 3,
             run_verify},
            {"REPAIR", "key [ACCEPTLOSS]", "Start a job that makes a damaged split key usable.", 1,
             2, run_repair},
            {"ORPHANS", "[FREE]", "Start a job that lists or frees buckets with no marker.", 0, 1,
             run_orphans},
            {0},
        },
    .sections = (const struct kw_section[]){{"splitkeys", "Splitkeys", NULL}, {0}},
    .explain = kw_split_explain,
};

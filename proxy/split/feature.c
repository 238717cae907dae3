/* The split feature's state, its KEYWEIR commands and its lines in EXPLAIN. */
#include "proxy/core/feature.h"

#include "policy/layout/scripts.h"
#include "proxy/jobs/admin.h"
#include "proxy/split/background/inspection.h"
#include "proxy/split/background/jobs.h"
#include "proxy/split/background/keeper.h"
#include "proxy/split/batches.h"
#include "proxy/split/guesses.h"
#include "proxy/split/lease.h"
#include "proxy/split/stage.h"

#include <inttypes.h>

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
    kw_batches_free(split);
    kw_guesses_free(split);
    free(split->memos);
    free(split);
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

static struct kw_job *make_merge_all(struct kw_worker *control, struct kw_admin_request *request,
                                     KW_UNUSED uint32_t db, KW_UNUSED struct kw_str user)
{
    if (!request->argc || kw_str_is(request->argv[0], "dryrun"))
        return kw_sweep_new(control, 0, request->argc ? KW_SWEEP_DRY_RUN : KW_SWEEP_MERGE_ALL);
    kw_write_error(&request->reply, "ERR expected DRYRUN or nothing");
    return NULL;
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

struct explanation {
    struct kw_waiter waiter;
    struct kw_report *report;
};

static void write_why_plain(struct kw_buf *out, const struct kw_report *report,
                            const struct kw_inspection *key)
{
    const struct kw_client *client = report->client;
    const struct kw_rule *rule = kw_client_rule(client, report->key);
    const struct kw_lease *lease = kw_lease_find(report->worker->split, client->db);
    if (rule->buckets == KW_BUCKETS_OFF)
        kw_buf_printf(out, "no rule or operator asks for it");
    else if (kw_inspection_obstacle(key, report->worker, client->db, report->key, false, out))
        return;
    else if (lease && lease->own_login_denied)
        kw_buf_printf(out, "the proxy's own login may not use the registry");
    else if (rule->buckets == KW_BUCKETS_AUTO && key->count < rule->max_elements.value)
        kw_buf_printf(out, "it is below max-elements");
    else
        kw_buf_printf(out, "it has yet to be met");
}

static void write_layout(struct kw_report *report, const struct kw_inspection *key)
{
    const struct kw_marker *marker = &key->marker;
    if (key->split) {
        kw_report_line(report, "layout:%s", kw_marker_is_moving(marker) ? "moving" : "split");
        kw_report_line(report, "layout_type:%s", kw_key_type_name(marker->type));
        kw_report_line(report, "layout_buckets:%u", marker->layout.buckets);
        kw_report_line(report, "layout_elements:%" PRIu64, marker->count);
        if (kw_marker_is_moving(marker))
            kw_report_line(report, "layout_old_buckets:%u", marker->old.buckets);
        return;
    }
    KW_SCOPED_BUF(why);
    write_why_plain(&why, report, key);
    kw_report_line(report, "layout:%s", kw_str_is(key->type_name, "none") ? "none" : "plain");
    kw_report_line(report, "not_split_because:%.*s", (int)kw_buf_len(&why), kw_buf_str(&why).ptr);
}

static void inspected(struct kw_waiter *waiter, struct kw_str reply)
{
    struct kw_report *report = KW_CONTAINER(waiter, struct explanation, waiter)->report;
    free(waiter);
    struct kw_inspection key = kw_inspection_of(reply);
    if (kw_reply_has_code(reply, "CROSSSLOT"))
        kw_report_line(report, "layout:plain\r\nnot_split_because:" KW_UNFIT_NAME);
    else if (key.fault.len)
        kw_report_line(report, "layout:unknown\r\nlayout_error:%.*s", (int)key.fault.len,
                       key.fault.ptr);
    else
        write_layout(report, &key);
    kw_report_next(report);
}

static void explain(struct kw_report *report)
{
    struct explanation *explanation = malloc(sizeof *explanation);
    if (!explanation)
        return kw_report_next(report);
    *explanation = (struct explanation){{inspected}, report};
    KW_SCOPED_BUF(command);
    kw_inspection_write(&command, report->client->db, report->key);
    kw_split_send(kw_lane_get(report->client->lane->login, report->client->db, 2), report->key,
                  &command, &explanation->waiter);
}

const struct kw_feature kw_split_feature = {
    .start = start,
    .tick = tick,
    .reconfigure = reconfigure,
    .stop = stop,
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
            {0},
        },
    .sections = (const struct kw_section[]){{"splitkeys", "Splitkeys", NULL}, {0}},
    .explain = explain,
};

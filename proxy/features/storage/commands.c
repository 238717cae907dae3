#include "proxy/features/storage/commands.h"

#include "proxy/features/storage/split/jobs/jobs.h"
#include "proxy/jobs/admin.h"

/* Reads what follows the key. Only SPLIT has a bucket count, with or without its keyword. */
static bool read_options(const struct kw_job_order *order, struct kw_move_options *options)
{
    struct kw_admin_request *request = order->request;
    options->pace = kw_order_rule(order)->pace;
    bool splits = options->goal == KW_GOAL_SPLIT;
    for (uint32_t at = 1; at < request->argc; at++) {
        struct kw_str word = request->argv[at];
        struct kw_str value = at + 1 < request->argc ? request->argv[at + 1] : KW_STR("");
        bool named = kw_str_is(word, "buckets");
        int64_t buckets;
        if (splits && kw_str_is(word, "force")) {
            options->force = true;
        } else if (splits && kw_str_to_int(named ? value : word, &buckets) && buckets >= 1 &&
                   buckets <= KW_MOST_BUCKETS) {
            options->buckets = (uint32_t)buckets;
            at += named;
        } else if (kw_str_is(word, "pace") && kw_pace_read(value, &options->pace)) {
            at++;
        } else {
            kw_write_error(&request->reply, "ERR after the key, expected %sPACE adaptive|gentle",
                           splits ? "BUCKETS and a count from 1 to 16777216, FORCE or " : "");
            return false;
        }
    }
    return true;
}

static struct kw_job *make_move(const struct kw_job_order *order, enum kw_goal goal)
{
    struct kw_move_options options = {goal, .user = order->user};
    if (!read_options(order, &options))
        return NULL;
    return kw_move_new(order->control, order->db, order->request->argv[0], &options);
}

static struct kw_job *make_split(const struct kw_job_order *order)
{
    if (!order->control->config->proxy.observe)
        return make_move(order, KW_GOAL_SPLIT);
    kw_write_error(&order->request->reply, "UNSUPPORTED A proxy that observes splits nothing new; "
                                           "use one that runs without --observe");
    return NULL;
}

static struct kw_job *make_merge(const struct kw_job_order *order)
{
    return make_move(order, KW_GOAL_MERGE);
}

static struct kw_job *make_verify(const struct kw_job_order *order)
{
    struct kw_move_options options = {0};
    if (!read_options(order, &options))
        return NULL;
    return kw_verify_new(order->control, order->db, order->request->argv[0], options.pace);
}

/* Fails the request if it has an argument at `at`, its last, and that is not the keyword. */
static bool allows_only(struct kw_admin_request *request, uint32_t at, const char *keyword)
{
    if (request->argc <= at || kw_str_is(request->argv[at], keyword))
        return true;
    kw_write_error(&request->reply, "ERR expected %s or nothing", keyword);
    return false;
}

static struct kw_job *make_merge_all(const struct kw_job_order *order)
{
    bool dry = order->request->argc > 0;
    return allows_only(order->request, 0, "DRYRUN") ? kw_merge_all_new(order->control, dry) : NULL;
}

static struct kw_job *make_repair(const struct kw_job_order *order)
{
    if (!allows_only(order->request, 1, "ACCEPTLOSS"))
        return NULL;
    return kw_repair_new(order->control, order->db, order->request->argv[0],
                         order->request->argc > 1);
}

static struct kw_job *make_orphans(const struct kw_job_order *order)
{
    bool frees = order->request->argc > 0;
    return allows_only(order->request, 0, "FREE") ? kw_orphans_new(order->control, frees) : NULL;
}

KW_JOB_COMMAND(run_split, make_split)
KW_JOB_COMMAND(run_merge, make_merge)
KW_JOB_COMMAND(run_merge_all, make_merge_all)
KW_JOB_COMMAND(run_verify, make_verify)
KW_JOB_COMMAND(run_repair, make_repair)
KW_JOB_COMMAND(run_orphans, make_orphans)

const struct kw_admin_command kw_storage_commands[] = {
    {"SPLIT", "key [BUCKETS n] [FORCE] [PACE pace]",
     "Start a job that moves a hash or set into buckets.", 1, 6, run_split},
    {"MERGE", "key [PACE pace]", "Start a job that makes a split key plain again.", 1, 3,
     run_merge},
    {"MERGEALL", "[DRYRUN]", "Start a job that takes all of keyweir's out of Redis.", 0, 1,
     run_merge_all},
    {"VERIFY", "key [PACE pace]", "Start a job that checks a hash or set.", 1, 3, run_verify},
    {"REPAIR", "key [ACCEPTLOSS]", "Start a job that makes a damaged split key usable.", 1, 2,
     run_repair},
    {"ORPHANS", "[FREE]", "Start a job that lists or frees buckets with no marker.", 0, 1,
     run_orphans},
    {0},
};

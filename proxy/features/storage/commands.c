#include "proxy/features/storage/commands.h"

#include "proxy/features/storage/split/jobs/jobs.h"
#include "proxy/jobs/admin.h"

/* Reads what follows the key. Only SPLIT has a bucket count, with or without its keyword. */
static bool read_options(struct kw_worker *control, struct kw_admin_request *request, uint32_t db,
                         struct kw_move_options *options)
{
    options->pace =
        kw_policy_match(control->config->policy, request->argv[0], db, options->user)->pace;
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

static struct kw_job *make_move(struct kw_worker *control, struct kw_admin_request *request,
                                uint32_t db, struct kw_move_options options)
{
    return read_options(control, request, db, &options)
               ? kw_move_new(control, db, request->argv[0], &options)
               : NULL;
}

static struct kw_job *make_split(struct kw_worker *control, struct kw_admin_request *request,
                                 uint32_t db, struct kw_str user)
{
    if (!control->config->proxy.observe)
        return make_move(control, request, db,
                         (struct kw_move_options){KW_GOAL_SPLIT, .user = user});
    kw_write_error(&request->reply, "UNSUPPORTED A proxy that observes splits nothing new; "
                                    "use one that runs without --observe");
    return NULL;
}

static struct kw_job *make_merge(struct kw_worker *control, struct kw_admin_request *request,
                                 uint32_t db, struct kw_str user)
{
    return make_move(control, request, db, (struct kw_move_options){KW_GOAL_MERGE, .user = user});
}

static struct kw_job *make_verify(struct kw_worker *control, struct kw_admin_request *request,
                                  uint32_t db, struct kw_str user)
{
    struct kw_move_options options = {.user = user};
    return read_options(control, request, db, &options)
               ? kw_verify_new(control, db, request->argv[0], options.pace)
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
    return read_keyword(request, 0, "DRYRUN", &dry_run) ? kw_merge_all_new(control, dry_run) : NULL;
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
    return read_keyword(request, 0, "FREE", &frees) ? kw_orphans_new(control, frees) : NULL;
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

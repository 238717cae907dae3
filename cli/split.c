/* keyweir split, merge, verify, repair and orphans. */
#include "cli/bigkeys/keys.h"
#include "cli/jobs.h"

/* The flag may be NULL. */
static enum kw_exit run_job(struct kw_cli *cli, const char *command, const char *flag,
                            const char *keyword)
{
    struct kw_job_command words;
    if (!kw_job_command_start(&words, cli, command))
        return KW_EXIT_USAGE;
    if (flag)
        kw_job_command_pass(&words, cli, flag, keyword);
    return kw_cli_run_job(cli, false, words.argv, words.argc);
}

static enum kw_exit run_split(struct kw_cli *cli)
{
    struct kw_job_command words;
    uint64_t buckets = 0;
    if (!kw_cli_number(cli, "buckets", &kw_counts, 1, KW_MOST_BUCKETS, &buckets) ||
        !kw_job_command_start(&words, cli, "SPLIT"))
        return KW_EXIT_USAGE;
    if (buckets)
        kw_job_command_add_number(&words, "BUCKETS", buckets);
    kw_job_command_pass(&words, cli, "force", "FORCE");
    enum kw_exit status = kw_snapshot_first(cli, NULL);
    return status ? status : kw_cli_run_job(cli, false, words.argv, words.argc);
}

static enum kw_exit run_merge(struct kw_cli *cli)
{
    bool all = kw_cli_flag(cli, "all"), dry = kw_cli_flag(cli, "dry-run");
    if (all == (cli->argc == 1))
        return kw_cli_misuse(cli, "name one key, or give --all");
    if (all ? kw_cli_flag(cli, "pace") != NULL : dry)
        return kw_cli_misuse(cli, "--dry-run goes with --all, and --pace with a key");
    struct kw_str everything[] = {KW_STR("KEYWEIR"), KW_STR("MERGEALL"), KW_STR("DRYRUN")};
    /* Each proxy knows only its own rules. */
    if (all)
        return kw_cli_run_job(cli, true, everything, dry ? 3 : 2);
    return run_job(cli, "MERGE", NULL, NULL);
}

static enum kw_exit run_verify(struct kw_cli *cli)
{
    return run_job(cli, "VERIFY", NULL, NULL);
}

static enum kw_exit run_repair(struct kw_cli *cli)
{
    return run_job(cli, "REPAIR", "accept-loss", "ACCEPTLOSS");
}

static enum kw_exit run_orphans(struct kw_cli *cli)
{
    return run_job(cli, "ORPHANS", "free", "FREE");
}

const struct kw_subcommand kw_split_subcommand = {
    .name = "split",
    .usage = "KEY [--buckets N]",
    .help = "Move a live hash or set into buckets, or into another number of them",
    .example = "split user:index",
    .least_arguments = 1,
    .most_arguments = 1,
    .flags =
        (const struct kw_cli_flag[]){
            {"buckets", "N", "Always this many, in place of a count that follows the key's size"},
            {"force", NULL, "Split a key that scripts use; they will be refused"},
            KW_SNAPSHOT_FLAG,
            KW_ESCAPED_FLAG,
            KW_PACE_FLAG,
            {0},
        },
    .run = run_split,
};

const struct kw_subcommand kw_merge_subcommand = {
    .name = "merge",
    .usage = "KEY | --all [--dry-run]",
    .help = "Make a split key plain again, or take all of keyweir's out of Redis",
    .example = "merge --all --dry-run",
    .most_arguments = 1,
    .flags =
        (const struct kw_cli_flag[]){
            {"all", NULL, "Every split key in every db, and then copies, orphans and the registry"},
            {"dry-run", NULL, "Say what --all would do, and change nothing"},
            KW_ESCAPED_FLAG,
            KW_PACE_FLAG,
            {0},
        },
    .run = run_merge,
};

const struct kw_subcommand kw_verify_subcommand = {
    .name = "verify",
    .usage = "KEY",
    .help = "Check a hash or set, plain or split, and print a checksum of its content",
    .example = "verify user:index",
    .least_arguments = 1,
    .most_arguments = 1,
    .flags = (const struct kw_cli_flag[]){KW_ESCAPED_FLAG, KW_PACE_FLAG, {0}},
    .run = run_verify,
};

const struct kw_subcommand kw_repair_subcommand = {
    .name = "repair",
    .usage = "KEY [--accept-loss]",
    .help = "Give a split key its marker back, or accept the loss of some of its elements",
    .example = "repair user:index",
    .least_arguments = 1,
    .most_arguments = 1,
    .flags =
        (const struct kw_cli_flag[]){
            {"accept-loss", NULL, "Go on with the elements that are left"},
            KW_ESCAPED_FLAG,
            {0},
        },
    .run = run_repair,
};

const struct kw_subcommand kw_orphans_subcommand = {
    .name = "orphans",
    .usage = "[--free]",
    .help = "List buckets that have lost their marker, and split keys that have lost elements",
    .example = "orphans",
    .flags =
        (const struct kw_cli_flag[]){
            {"free", NULL, "Delete those buckets now, not after a day"},
            {0},
        },
    .run = run_orphans,
};

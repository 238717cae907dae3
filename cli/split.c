/* keyweir split, merge, verify, repair and orphans. */
#include "cli/bigkeys/transfer.h"
#include "cli/jobs.h"

/* Starts the job that has the subcommand's name, with whichever of these flags it has. */
static enum kw_exit run_job(struct kw_cli *cli)
{
    struct kw_job_command words = kw_job_command_of(cli, cli->subcommand->name);
    uint64_t buckets = 0;
    if (!kw_cli_number(cli, "buckets", &kw_counts, 1, KW_MOST_BUCKETS, &buckets))
        return KW_EXIT_USAGE;
    if (buckets)
        kw_job_command_add_number(&words, "BUCKETS", buckets);
    kw_job_command_pass(&words, cli, "force", "FORCE");
    kw_job_command_pass(&words, cli, "accept-loss", "ACCEPTLOSS");
    kw_job_command_pass(&words, cli, "free", "FREE");
    enum kw_exit status = kw_snapshot_first(cli, NULL);
    return status ? status : kw_cli_run_job(cli, cli->proxies, &words);
}

static enum kw_exit run_merge(struct kw_cli *cli)
{
    bool all = kw_cli_flag(cli, "all"), dry = kw_cli_flag(cli, "dry-run");
    if (all == (cli->argc == 1))
        return kw_cli_misuse(cli, "name one key, or give --all");
    if (all ? kw_cli_flag(cli, "pace") != NULL : dry)
        return kw_cli_misuse(cli, "--dry-run goes with --all, and --pace with a key");
    if (!all)
        return run_job(cli);
    struct kw_job_command words = kw_job_command_of(cli, "MERGEALL");
    kw_job_command_pass(&words, cli, "dry-run", "DRYRUN");
    bool failed = false;
    /* Each proxy knows only its own rules. */
    for (size_t i = 0; i < cli->proxy_count; i++)
        failed |= kw_cli_run_job(cli, &cli->proxies[i], &words) != KW_EXIT_DONE;
    return failed ? KW_EXIT_FAILED : KW_EXIT_DONE;
}

const struct kw_subcommand kw_split_subcommand = {
    .name = "split",
    .usage = "KEY [--buckets N]",
    .help = "Move a live hash or set into buckets, or into another number of them",
    .example = "split user:index",
    .arguments = 1,
    .flags =
        (const struct kw_cli_flag[]){
            {"buckets", "N", "Always this many, in place of a count that follows the key's size"},
            {"force", NULL, "Split a key that scripts use; they will be refused"},
            KW_SNAPSHOT_FLAG,
            {0}},
    .shared_flags = KW_ESCAPED_FLAG | KW_PACE_FLAG,
    .run = run_job,
};

const struct kw_subcommand kw_merge_subcommand = {
    .name = "merge",
    .usage = "KEY | --all [--dry-run]",
    .help = "Make a split key plain again, or take all of keyweir's out of Redis",
    .example = "merge --all --dry-run",
    .optional_arguments = 1,
    .flags =
        (const struct kw_cli_flag[]){
            {"all", NULL, "Every split key in every db, and then copies, orphans and the registry"},
            {"dry-run", NULL, "Say what --all would do, and change nothing"},
            {0}},
    .shared_flags = KW_ESCAPED_FLAG | KW_PACE_FLAG,
    .run = run_merge,
};

const struct kw_subcommand kw_verify_subcommand = {
    .name = "verify",
    .usage = "KEY",
    .help = "Check a hash or set, plain or split, and print a checksum of its content",
    .example = "verify user:index",
    .arguments = 1,
    .shared_flags = KW_ESCAPED_FLAG | KW_PACE_FLAG,
    .run = run_job,
};

const struct kw_subcommand kw_repair_subcommand = {
    .name = "repair",
    .usage = "KEY [--accept-loss]",
    .help = "Give a split key its marker back, or accept the loss of some of its elements",
    .example = "repair user:index",
    .arguments = 1,
    .flags =
        (const struct kw_cli_flag[]){{"accept-loss", NULL, "Go on with the elements that are left"},
                                     {0}},
    .shared_flags = KW_ESCAPED_FLAG,
    .run = run_job,
};

const struct kw_subcommand kw_orphans_subcommand = {
    .name = "orphans",
    .usage = "[--free]",
    .help = "List buckets that have lost their marker, and split keys that have lost elements",
    .example = "orphans",
    .flags =
        (const struct kw_cli_flag[]){{"free", NULL, "Delete those buckets now, not after a day"},
                                     {0}},
    .run = run_job,
};

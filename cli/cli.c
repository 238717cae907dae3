/* Where the program starts: it serves, or runs one of the subcommands in the table. */
#include "cli/output.h"

#include "cli/remote.h"
#include "cli/subcommand.h"
#include "conf/text.h"
#include "protocol/hash.h"
#include "proxy/app/server.h"
#include "proxy/jobs/admin.h"

#include <errno.h>
#include <signal.h>
#include <unistd.h>

/* In the order of --help. Declare each in subcommand.h. */
static const struct kw_subcommand *const subcommands[] = {
    &kw_check_subcommand,    &kw_top_subcommand,      &kw_report_subcommand,
    &kw_reload_subcommand,   &kw_override_subcommand, &kw_drill_subcommand,
    &kw_scan_subcommand,     &kw_delete_subcommand,   &kw_trim_subcommand,
    &kw_snapshot_subcommand, &kw_restore_subcommand,  &kw_split_subcommand,
    &kw_merge_subcommand,    &kw_verify_subcommand,   &kw_repair_subcommand,
    &kw_orphans_subcommand,  &kw_jobs_subcommand,
};

static enum kw_exit serve(struct kw_cli *cli)
{
    if (kw_cli_flag(cli, "version")) {
        puts("keyweir " KW_VERSION);
        return KW_EXIT_DONE;
    }
    enum kw_exit status = KW_EXIT_FAILED;
    struct kw_config *config = kw_cli_load(cli, kw_cli_flag(cli, "config"), false, &status);
    return config ? (enum kw_exit)kw_server_run(config) : status;
}

static const struct kw_subcommand server = {
    .name = "",
    .usage = "[--config FILE] [--listen ADDR] [--backend URL] [--threads N] [--observe]",
    .help = "A Redis proxy that stops big keys and hot keys from taking Redis down.",
    .example = "--backend redis://10.0.0.5:6379 --observe\n"
               "  keyweir --config /etc/keyweir/policy.ini",
    .flags =
        (const struct kw_cli_flag[]){
            {"config", "FILE", "The policy file, which the flags below override"},
            {"listen", "ADDR", "host:port or a socket's path; may repeat (127.0.0.1:6380)"},
            {"backend", "URL", "Redis, a Cluster node or Sentinels (redis://127.0.0.1:6379)"},
            {"metrics", "ADDR", "Where to serve metrics and the status page over HTTP (off)"},
            {"threads", "N", "Worker threads (one for each core)"},
            {"observe", NULL, "Count and report only: refuse, fan out and split nothing"},
            {"version", NULL, "Print the version"},
            {0}},
    .local = true,
    .run = serve,
};

static enum kw_exit print_help(const struct kw_subcommand *subcommand)
{
    size_t listed = subcommand == &server ? KW_COUNT(subcommands) : 0;
    printf("Usage: keyweir %s%s%s\n", subcommand->name, listed ? "" : " ", subcommand->usage);
    for (size_t i = 0; i < listed; i++)
        printf("       keyweir %s %s\n", subcommands[i]->name, subcommands[i]->usage);
    printf("\n%s\n\nFlags:\n", subcommand->help);
    kw_cli_print_flags(subcommand);
    for (size_t i = 0; i < listed; i++)
        printf("%s  %-19s %s\n", i ? "" : "\nSubcommands, each with its own --help:\n",
               subcommands[i]->name, subcommands[i]->help);
    printf("\nExamples:\n  keyweir %s\n", subcommand->example);
    for (size_t i = 0; i < listed; i++)
        printf("  keyweir %s\n", subcommands[i]->example);
    puts("\nExit status: 0 done, 1 failed or invalid, 2 wrong usage.");
    return KW_EXIT_DONE;
}

static const struct kw_subcommand *find_subcommand(const char *name)
{
    for (size_t i = 0; i < KW_COUNT(subcommands); i++) {
        if (!strcmp(subcommands[i]->name, name))
            return subcommands[i];
    }
    return &server;
}

static enum kw_exit refuse_word(const struct kw_cli *cli, const char *word)
{
    struct kw_nearest nearest = {.typed = kw_str_of(word)};
    for (size_t i = 0; i < KW_COUNT(subcommands); i++)
        kw_nearest_offer(&nearest, subcommands[i]->name);
    if (!strcmp(word, nearest.name))
        return kw_cli_misuse(cli, "%s must come before any flag", word);
    if (access(word, F_OK) == 0)
        return kw_cli_misuse(cli, "a policy file needs its flag: --config %s", word);
    if (strpbrk(word, ":@"))
        return kw_cli_misuse(cli, "an address needs its flag: --backend or --listen");
    return kw_cli_misuse(cli, "unknown subcommand %s; did you mean %s?", word, nearest.name);
}

static enum kw_exit run(struct kw_cli *cli)
{
    const struct kw_subcommand *subcommand = cli->subcommand;
    if (kw_cli_flag(cli, "help"))
        return print_help(subcommand);
    if (subcommand == &server && cli->argc && !strcmp(cli->argv[0], "help"))
        return print_help(find_subcommand(cli->argc > 1 ? cli->argv[1] : ""));
    if (subcommand == &server && cli->argc)
        return refuse_word(cli, cli->argv[0]);
    if (cli->argc < subcommand->arguments)
        return kw_cli_misuse(cli, "%s needs more arguments", subcommand->name);
    if (cli->argc > subcommand->arguments + subcommand->optional_arguments)
        return kw_cli_misuse(cli, "too many arguments; quote any that has a space or a *");
    if (subcommand->local)
        return subcommand->run(cli);
    const char *pace = kw_cli_flag(cli, "pace");
    if (pace && !kw_pace_read(kw_str_of(pace), &(enum kw_pace){0}))
        return kw_cli_misuse(cli, "--pace is adaptive or gentle");
    KW_SCOPED_BUF(key);
    if (cli->argc)
        cli->key = kw_str_of(cli->argv[0]);
    if (cli->key.len && kw_cli_flag(cli, "escaped")) {
        kw_text_unescape(&key, cli->key);
        cli->key = kw_buf_str(&key);
    }
    if (key.failed)
        return kw_cli_fail("out of memory");
    signal(SIGPIPE, SIG_IGN);
    enum kw_exit status = kw_remotes_prepare(cli);
    return status ? status : subcommand->run(cli);
}

/* Takes the subcommand's name out of the arguments. Flags may come before it. */
static const struct kw_subcommand *take_subcommand(int *argc, char **argv)
{
    for (int i = 1; i < *argc; i++) {
        const char *before = i > 1 ? argv[i - 1] : "";
        bool is_value = before[0] == '-' && !strchr(before, '=') && strcmp(before, "--json") != 0;
        if (is_value || argv[i][0] == '-')
            continue;
        const struct kw_subcommand *subcommand = find_subcommand(argv[i]);
        if (subcommand != &server)
            memmove(&argv[i], &argv[i + 1], (size_t)((*argc)-- - i) * sizeof *argv);
        return subcommand;
    }
    return &server;
}

int main(int argc, char **argv)
{
    char seed[32];
    if (getentropy(seed, sizeof seed))
        return (int)kw_cli_fail("cannot get random bytes: %s", strerror(errno));
    kw_hash_seed((struct kw_str){seed, sizeof seed});
    struct kw_cli cli = {.subcommand = take_subcommand(&argc, argv)};
    enum kw_exit status = kw_cli_parse(&cli, argc, argv);
    if (!status)
        status = run(&cli);
    kw_cli_end_progress();
    for (size_t i = 0; i < cli.proxy_count; i++)
        kw_remote_close(&cli.proxies[i]);
    kw_arena_free(&cli.arena);
    if ((fflush(stdout) != 0 || ferror(stdout)) && !status)
        status = kw_cli_fail("cannot write the output: %s", strerror(errno));
    return (int)status;
}

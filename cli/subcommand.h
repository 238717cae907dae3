/* What a subcommand declares and is given. The table of them is in cli.c. */
#pragma once

#include "cli/output.h"
#include "conf/config.h"
#include "conf/quantity.h"

struct kw_cli_flag {
    const char *name;  /* "buckets" */
    const char *value; /* "N", or NULL for a switch */
    const char *help;
};

enum {
    KW_ESCAPED_FLAG = 1,
    KW_PACE_FLAG = 2
};

struct kw_cli;

struct kw_subcommand {
    const char *name, *usage, *help; /* "split", "KEY [--buckets N]", one short sentence */
    const char *example;             /* what follows "keyweir " */
    size_t arguments, optional_arguments;
    const struct kw_cli_flag *flags; /* up to a row with no name; may be NULL */
    unsigned shared_flags;           /* which of the two above follow those */
    bool local;                      /* talks to no proxy, so it has no --proxy */
    enum kw_exit (*run)(struct kw_cli *cli);
};

struct kw_cli {
    const struct kw_subcommand *subcommand;
    char **argv; /* what is not a flag */
    size_t argc;
    struct kw_str key; /* the first of those, after --escaped; with no ptr if there is none */
    bool json;
    struct kw_remote *proxies; /* at least one, unless the subcommand is local */
    size_t proxy_count;

    struct {
        struct kw_flag *items;
        size_t count;
    } given;
    struct kw_arena arena;
};

/* The flag's last value: "" for a switch, and NULL if it was not given. */
const char *kw_cli_flag(const struct kw_cli *cli, const char *name);

/* Leaves *value alone if the flag was not given. Returns false after saying what is wrong with it:
 * return KW_EXIT_USAGE then. */
KW_MUST_CHECK bool kw_cli_number(const struct kw_cli *cli, const char *name,
                                 const struct kw_measure *measure, uint64_t least, uint64_t most,
                                 uint64_t *value);

/* Says what is wrong and how the subcommand is used. Returns KW_EXIT_USAGE. */
KW_PRINTF(2) enum kw_exit kw_cli_misuse(const struct kw_cli *cli, const char *format, ...);

/* Fills in the flags and arguments. argv[0] is skipped. */
enum kw_exit kw_cli_parse(struct kw_cli *cli, int argc, char **argv);

void kw_cli_print_flags(const struct kw_subcommand *subcommand);

/* Loads the file, or none, with the flags that set options. On failure, says why and sets *status.
 * The config borrows from `cli`. */
struct kw_config *kw_cli_load(struct kw_cli *cli, const char *path, bool offline,
                              enum kw_exit *status);

extern const struct kw_subcommand kw_check_subcommand;
extern const struct kw_subcommand kw_top_subcommand;
extern const struct kw_subcommand kw_report_subcommand;
extern const struct kw_subcommand kw_reload_subcommand;
extern const struct kw_subcommand kw_override_subcommand;
extern const struct kw_subcommand kw_drill_subcommand;
extern const struct kw_subcommand kw_split_subcommand;
extern const struct kw_subcommand kw_merge_subcommand;
extern const struct kw_subcommand kw_verify_subcommand;
extern const struct kw_subcommand kw_repair_subcommand;
extern const struct kw_subcommand kw_orphans_subcommand;
extern const struct kw_subcommand kw_jobs_subcommand;
extern const struct kw_subcommand kw_scan_subcommand;
extern const struct kw_subcommand kw_delete_subcommand;
extern const struct kw_subcommand kw_trim_subcommand;
extern const struct kw_subcommand kw_snapshot_subcommand;
extern const struct kw_subcommand kw_restore_subcommand;

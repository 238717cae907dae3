/* Reading a command line by a subcommand's tables of flags. */
#pragma once

#include "cli/subcommand.h"

/* Fills in the flags and arguments. argv[0] is skipped. */
enum kw_exit kw_cli_parse(struct kw_cli *cli, int argc, char **argv);

void kw_cli_print_flags(const struct kw_subcommand *subcommand);

/* Loads the file, or none, with the flags that set options. On failure, says why and sets *status.
 * The config borrows from `cli`. */
struct kw_config *kw_cli_load(struct kw_cli *cli, const char *path, bool offline,
                              enum kw_exit *status);

/* The command line. */
#pragma once

enum kw_exit {
    KW_EXIT_DONE,
    KW_EXIT_FAILED,
    KW_EXIT_USAGE
};

/* Serves, or runs a subcommand. Returns the exit status. */
int kw_cli_main(int argc, char **argv);

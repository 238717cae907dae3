/* The program's exit status. */
#pragma once

enum kw_exit {
    KW_EXIT_DONE,
    KW_EXIT_FAILED,
    KW_EXIT_USAGE
};

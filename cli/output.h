/* What subcommands print. Results go to standard output, all else to standard error. */
#pragma once

#include "conf/json.h"
#include "protocol/buf.h"

#include <hiredis/hiredis.h>

/* The program's exit status. */
enum kw_exit {
    KW_EXIT_DONE,
    KW_EXIT_FAILED,
    KW_EXIT_USAGE
};

/* Prints one line of results. Bytes that could upset a terminal become \xHH; for a key that may
 * hold a NUL or a space, see kw_text_add_word. */
KW_PRINTF(1) void kw_cli_print(const char *format, ...);

/* Prints one such line to standard error, after "keyweir: ". Returns KW_EXIT_FAILED. */
KW_PRINTF(1) enum kw_exit kw_cli_fail(const char *format, ...);

/* Prints the value and releases it. */
void kw_cli_print_json(json_t *value);

/* A flat array of names and values, as an object. Values keep their RESP type. */
json_t *kw_json_pairs(const redisReply *pairs);

/* Redraws a bar if standard error is a terminal. A total of 0 is unknown. Any other output, and the
 * end of the subcommand, erase it. */
void kw_cli_progress(const char *label, uint64_t done, uint64_t total);
void kw_cli_end_progress(void);

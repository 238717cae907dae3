/* A KEYWEIR command that starts a job, made from a subcommand's flags. */
#pragma once

#include "cli/jobs.h"

struct kw_order_words {
    struct kw_str argv[20];
    size_t argc;
};

/* Passes the key on, if there is one, and --pace. Returns false after saying that it is wrong. */
KW_MUST_CHECK bool kw_order_start(struct kw_order_words *words, const struct kw_cli *cli,
                                  const char *command);
void kw_order_add(struct kw_order_words *words, const char *word);

/* Adds the keyword, and the flag's value if it has one, if the flag was given. */
void kw_order_pass(struct kw_order_words *words, const struct kw_cli *cli, const char *flag,
                   const char *keyword);

#define KW_PACE_FLAG \
    { \
        "pace", "PACE", "adaptive or gentle, in place of the policy's" \
    }

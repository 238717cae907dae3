/* A KEYWEIR command that starts a job, made from a subcommand's flags. */
#pragma once

#include "cli/jobs.h"

struct kw_job_command {
    struct kw_str argv[20];
    size_t argc;
    char digits[20][24]; /* of the words that are numbers */
};

/* Passes the key on, if there is one, and --pace. Returns false after saying that it is wrong. */
KW_MUST_CHECK bool kw_job_command_start(struct kw_job_command *words, const struct kw_cli *cli,
                                        const char *command);
void kw_job_command_add(struct kw_job_command *words, const char *word);
void kw_job_command_add_number(struct kw_job_command *words, const char *keyword, uint64_t number);

/* Adds the keyword, and the flag's value if it has one, if the flag was given. */
void kw_job_command_pass(struct kw_job_command *words, const struct kw_cli *cli, const char *flag,
                         const char *keyword);

#define KW_PACE_FLAG \
    { \
        "pace", "PACE", "adaptive or gentle, in place of the policy's" \
    }

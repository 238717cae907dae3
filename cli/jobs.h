/* For subcommands that start a job. */
#pragma once

#include "cli/remote.h"

/* A KEYWEIR command that starts a job, made from a subcommand's flags. */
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

/* Sends a KEYWEIR command that answers with a job's id to each proxy in turn, or only to the first,
 * waits for the job, and prints its outcome. */
enum kw_exit kw_cli_run_job(struct kw_cli *cli, bool on_every_proxy, const struct kw_str *argv,
                            size_t argc);

/* Its parts. The wait returns the job as it ended, or NULL after saying why not. */
redisReply *kw_cli_wait_for_job(struct kw_remote *proxy, long long id);
bool kw_cli_job_is_done(const redisReply *job);
enum kw_exit kw_cli_print_outcome(const struct kw_cli *cli, const redisReply *job); /* or NULL */

/* Sends KEYWEIR, the command, a job's id and, unless that is NULL, one more argument. */
redisReply *kw_cli_ask_job(struct kw_remote *proxy, const char *command, long long id,
                           const struct kw_str *more);

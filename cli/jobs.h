/* For subcommands that start a job. */
#pragma once

#include "cli/remote.h"

/* A KEYWEIR command that starts a job, made from a subcommand's flags. */
struct kw_job_command {
    struct kw_str argv[20];
    size_t argc;
    char digits[20][24]; /* of the words that are numbers */
};

/* Passes the key on, if there is one, and --pace. */
struct kw_job_command kw_job_command_of(const struct kw_cli *cli, const char *command);
void kw_job_command_add(struct kw_job_command *words, const char *word);
void kw_job_command_add_number(struct kw_job_command *words, const char *keyword, uint64_t number);

/* Adds the keyword, and the flag's value if it has one, if the flag was given. */
void kw_job_command_pass(struct kw_job_command *words, const struct kw_cli *cli, const char *flag,
                         const char *keyword);

/* Starts the job, waits for it, and prints its outcome. */
enum kw_exit kw_cli_run_job(const struct kw_cli *cli, struct kw_remote *proxy,
                            const struct kw_job_command *words);

/* Its parts. The wait returns the job as it ended, or NULL after saying why not. */
redisReply *kw_cli_wait_for_job(struct kw_remote *proxy, long long id);
bool kw_cli_job_is_done(const redisReply *job);
enum kw_exit kw_cli_print_outcome(const struct kw_cli *cli, const redisReply *job); /* or NULL */

/* Sends KEYWEIR, the command, a job's id and, unless that is NULL, one more argument. */
redisReply *kw_cli_ask_job(struct kw_remote *proxy, const char *command, long long id,
                           const struct kw_str *more);

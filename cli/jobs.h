/* For subcommands that start a job. */
#pragma once

#include "cli/remote.h"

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

/* For subcommands that start a job. */
#pragma once

#include "proxy/cli/remote.h"

/* Sends a KEYWEIR command that answers with a job's id to each proxy in turn, or only to the first,
 * waits for the job, and prints its outcome. */
enum kw_exit kw_cli_run_job(struct kw_cli *cli, bool on_every_proxy, const struct kw_str *argv,
                            size_t argc);

/* Starts a job, and passes pages between it and a file: the other end of
 * proxy/features/bigkeys/pipe.h. Each returns the job as it ended, or NULL after saying why the
 * pages did not go through. */
#pragma once

#include "cli/bigkeys/file.h"
#include "cli/jobs.h"

redisReply *kw_transfer_into(struct kw_writer *writer, struct kw_cli *cli,
                             const struct kw_job_command *words);

/* For KEYWEIR DELETE key WATCH. Once the job watches the key itself, lets it delete the key unless
 * the watcher has seen a change. */
redisReply *kw_transfer_watch(struct kw_remote *watcher, struct kw_cli *cli,
                              const struct kw_job_command *words);

/* Reads the file again, once `checked` has read it to its end. */
redisReply *kw_transfer_from(const struct kw_reader *checked, struct kw_cli *cli,
                             const struct kw_job_command *words);

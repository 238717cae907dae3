/* Starts a job, and passes pages between it and a file: the other end of jobs/pipe.h. Each returns
 * the job as it ended, or NULL after saying why the pages did not go through. */
#pragma once

#include "cli/bigkeys/file.h"
#include "cli/job_command.h"

redisReply *kw_transfer_into(struct kw_writer *writer, struct kw_cli *cli,
                             const struct kw_order_words *words);

/* For KEYWEIR DELETE key WATCH: lets it go on if the watcher has seen no change until its own
 * WATCH. */
redisReply *kw_transfer_watch(struct kw_remote *watcher, struct kw_cli *cli,
                              const struct kw_order_words *words);

/* Reads the file again, once `checked` has read it to its end. */
redisReply *kw_transfer_from(const struct kw_reader *checked, struct kw_cli *cli,
                             const struct kw_order_words *words);

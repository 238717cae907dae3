/* Starts a job, and passes pages between it and a file: the other end of
 * proxy/features/bigkeys/pipe.h. Each transfer returns the job as it ended, or NULL after saying
 * why the pages did not go through. */
#pragma once

#include "cli/bigkeys/file.h"
#include "cli/jobs.h"

redisReply *kw_transfer_into(struct kw_writer *writer, struct kw_remote *proxy,
                             const struct kw_job_command *words);

/* A watcher tells whether the subcommand's key changes meanwhile, on a connection of its own. */
#define KW_SCOPED_WATCHER(name) __attribute__((cleanup(kw_remote_close))) struct kw_remote name

/* Returns false if the key cannot be watched; watcher->context is NULL if the proxy is away. */
bool kw_key_watch_start(struct kw_remote *watcher, const struct kw_cli *cli);
enum kw_key_change kw_key_watch_end(struct kw_remote *watcher);

/* For KEYWEIR DELETE key WATCH. Once the job watches the key itself, lets it delete the key unless
 * the watcher has seen a change. */
redisReply *kw_transfer_watch(struct kw_remote *watcher, struct kw_remote *proxy,
                              const struct kw_job_command *words);

/* Reads the file again, once `checked` has read it to its end. */
redisReply *kw_transfer_from(const struct kw_reader *checked, struct kw_remote *proxy,
                             const struct kw_job_command *words);

#define KW_SNAPSHOT_FLAG \
    { \
        "snapshot", "FILE", "Save the key to this file first" \
    }

/* Saves the subcommand's key, if --snapshot was given. Go on only if it is done. Unless `advice`
 * is NULL, it fails if the key changed meanwhile, and gives that advice. */
enum kw_exit kw_snapshot_first(struct kw_cli *cli, const char *advice);

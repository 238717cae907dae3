/* keyweir snapshot, restore, delete and trim. Files are opened here, and never by the proxy. */

#include "cli/bigkeys/transfer.h"
#include "proxy/features/bigkeys/jobs.h"

/* Returns the job, if the file is whole and under its name. */
static redisReply *save_key(struct kw_cli *cli, struct kw_writer *writer)
{
    struct kw_job_command words = kw_job_command_of(cli, "SNAPSHOT");
    kw_job_command_pass(&words, cli, "drop-idmp", "DROPIDMP");
    KW_SCOPED_WATCHER(watcher) = {0};
    bool watched = kw_key_watch_start(&watcher, cli);
    redisReply *job = watcher.context ? kw_transfer_into(writer, cli->proxies, &words) : NULL;
    if (job && kw_cli_job_is_done(job)) {
        writer->archive.ttl_ms = kw_remote_field(job, "ttl_ms")->integer;
        writer->archive.change = watched ? kw_key_watch_end(&watcher) : KW_UNWATCHED;
        if (kw_writer_commit(writer))
            return job;
    } else if (job) {
        kw_cli_print_outcome(cli, job);
    }
    freeReplyObject(job);
    return NULL;
}

static const char *const change_texts[] = {
    "the key did not change meanwhile",
    "the key changed meanwhile, so the file may mix earlier and later content",
    "the key could not be watched, so it may have changed meanwhile"};

static enum kw_exit run_snapshot(struct kw_cli *cli)
{
    KW_SCOPED_WRITER(writer) = {.path = cli->argv[1], .overwrites = kw_cli_flag(cli, "force")};
    KW_SCOPED_REPLY(job) = save_key(cli, &writer);
    if (!job)
        return KW_EXIT_FAILED;
    enum kw_key_change change = writer.archive.change;
    if (!cli->json) {
        kw_cli_print("snapshot: %s into %s; %s", kw_remote_field(job, "message")->str, writer.path,
                     change_texts[change]);
        return KW_EXIT_DONE;
    }
    json_t *result = kw_json_pairs(job);
    json_object_set_new(result, "file", kw_json_bytes(kw_str_of(writer.path)));
    json_object_set_new(result, "changed",
                        change == KW_UNWATCHED ? json_null() : json_boolean(change == KW_CHANGED));
    kw_cli_print_json(result);
    return KW_EXIT_DONE;
}

enum kw_exit kw_snapshot_first(struct kw_cli *cli, const char *advice)
{
    KW_SCOPED_WRITER(writer) = {.path = kw_cli_flag(cli, "snapshot")};
    if (!writer.path)
        return KW_EXIT_DONE;
    KW_SCOPED_REPLY(job) = save_key(cli, &writer);
    enum kw_key_change change = writer.archive.change;
    if (!job)
        return KW_EXIT_FAILED;
    if (change == KW_UNCHANGED)
        return KW_EXIT_DONE;
    kw_cli_fail("saved %s, but %s%s%s", writer.path, change_texts[change],
                advice ? "; nothing was removed, and " : "", advice ? advice : "");
    return advice ? KW_EXIT_FAILED : KW_EXIT_DONE;
}

static enum kw_exit run_restore(struct kw_cli *cli)
{
    struct kw_job_command words = kw_job_command_of(cli, "RESTORE");
    KW_SCOPED_READER(checked) = {.path = cli->argv[1]};
    for (struct kw_str page = KW_STR("-"); page.len;
         kw_cli_progress("checking", checked.elements, 0))
        if (!kw_reader_next(&checked, &page))
            return KW_EXIT_FAILED;

    kw_job_command_add_number(&words, "BYTES", checked.weight);
    kw_job_command_add_number(&words, "SIZE", checked.elements);
    if (checked.pending)
        kw_job_command_add_number(&words, "AHEAD", checked.groups + checked.pending);
    kw_job_command_pass(&words, cli, "replace", "REPLACE");
    kw_job_command_pass(&words, cli, "persist", "PERSIST");
    KW_SCOPED_REPLY(job) = kw_transfer_from(&checked, cli->proxies, &words);
    return kw_cli_print_outcome(cli, job);
}

static enum kw_exit run_delete(struct kw_cli *cli)
{
    struct kw_job_command words = kw_job_command_of(cli, "DELETE");
    KW_SCOPED_WATCHER(watcher) = {0};
    bool careful = kw_cli_flag(cli, "snapshot") && !kw_cli_flag(cli, "force");
    if (careful && !kw_key_watch_start(&watcher, cli))
        return watcher.context
                   ? kw_cli_fail("the key cannot be watched; --force goes on regardless")
                   : KW_EXIT_FAILED;
    enum kw_exit status = kw_snapshot_first(cli, careful ? "--force goes on regardless" : NULL);
    if (status || !careful)
        return status ? status : kw_cli_run_job(cli, cli->proxies, &words);
    kw_job_command_add(&words, "WATCH");
    KW_SCOPED_REPLY(job) = kw_transfer_watch(&watcher, cli->proxies, &words);
    return kw_cli_print_outcome(cli, job);
}

static enum kw_exit check_trim(const struct kw_cli *cli)
{
    uint64_t number;
    const char *oldest = kw_cli_flag(cli, "oldest"), *below = kw_cli_flag(cli, "below");
    if (!kw_cli_number(cli, "keep", &kw_counts, 0, INT64_MAX, &number) ||
        !kw_cli_number(cli, "older-than", &kw_durations, 1, INT64_MAX, &number))
        return KW_EXIT_USAGE;
    if (!kw_cli_flag(cli, "keep") && !kw_cli_flag(cli, "older-than") && !below)
        return kw_cli_misuse(cli, "say what to remove, with --keep, --below or --older-than");
    if (below && !*below)
        return kw_cli_misuse(cli, "--below takes a score or a stream id");
    if (oldest && !kw_str_is(kw_str_of(oldest), "head") && !kw_str_is(kw_str_of(oldest), "tail"))
        return kw_cli_misuse(cli, "--oldest is head or tail");
    const char *unit = kw_cli_flag(cli, "unit");
    if (unit && !kw_time_unit_named(kw_str_of(unit)))
        return kw_cli_misuse(cli, "--unit is s, ms, us or ns");
    return KW_EXIT_DONE;
}

/* A trim that will be refused must not leave a snapshot in the way of the next try. */
static enum kw_exit dry_run_first(struct kw_cli *cli, struct kw_job_command words)
{
    kw_job_command_add(&words, "DRYRUN");
    KW_SCOPED_REPLY(id) = kw_remote_call(cli->proxies, words.argv, words.argc);
    KW_SCOPED_REPLY(job) = id ? kw_cli_wait_for_job(cli->proxies, id->integer) : NULL;
    if (!job || !kw_cli_job_is_done(job))
        return kw_cli_print_outcome(cli, job);
    return kw_remote_field(job, "needed_by_groups")->integer
               ? kw_cli_fail("trim: %s", kw_remote_field(job, "message")->str)
               : KW_EXIT_DONE;
}

static enum kw_exit run_trim(struct kw_cli *cli)
{
    if (check_trim(cli))
        return KW_EXIT_USAGE;
    struct kw_job_command words = kw_job_command_of(cli, "TRIM");
    kw_job_command_pass(&words, cli, "keep", "KEEP");
    kw_job_command_pass(&words, cli, "below", "BELOW");
    kw_job_command_pass(&words, cli, "older-than", "AGE");
    kw_job_command_pass(&words, cli, "oldest", "OLDEST");
    kw_job_command_pass(&words, cli, "unit", "UNIT");
    kw_job_command_pass(&words, cli, "force", "FORCE");
    kw_job_command_pass(&words, cli, "dry-run", "DRYRUN");
    bool dry = kw_cli_flag(cli, "dry-run");
    if (!dry && kw_cli_flag(cli, "snapshot") && dry_run_first(cli, words))
        return KW_EXIT_FAILED;
    bool careful = !kw_cli_flag(cli, "save") && !kw_cli_flag(cli, "force");
    const char *advice = "--save keeps exactly what goes, while --force goes on regardless";
    enum kw_exit status = dry ? KW_EXIT_DONE : kw_snapshot_first(cli, careful ? advice : NULL);
    KW_SCOPED_WRITER(writer) = {
        .path = kw_cli_flag(cli, "save"), .durable = true, .archive.ttl_ms = -1};
    if (status || dry || !writer.path)
        return status ? status : kw_cli_run_job(cli, cli->proxies, &words);
    kw_job_command_add(&words, "SAVE");
    KW_SCOPED_REPLY(job) = kw_transfer_into(&writer, cli->proxies, &words);
    return kw_cli_print_outcome(cli, job);
}

#define DROP_IDMP_FLAG \
    { \
        "drop-idmp", NULL, "Save a stream without the ids of its idempotent producers" \
    }

const struct kw_subcommand kw_snapshot_subcommand = {
    .name = "snapshot",
    .usage = "KEY FILE",
    .help = "Save a key of any size to a gzip file.",
    .example = "snapshot user:index index.kws.gz",
    .arguments = 2,
    .flags =
        (const struct kw_cli_flag[]){{"force", NULL, "Overwrite the file"}, DROP_IDMP_FLAG, {0}},
    .shared_flags = KW_ESCAPED_FLAG | KW_PACE_FLAG,
    .run = run_snapshot,
};

const struct kw_subcommand kw_restore_subcommand = {
    .name = "restore",
    .usage = "KEY FILE [--replace]",
    .help = "Build a key from a snapshot, and swap it in at once.",
    .example = "restore user:index index.kws.gz --replace",
    .arguments = 2,
    .flags = (const struct kw_cli_flag[]){{"replace", NULL, "Overwrite the key"},
                                          {"persist", NULL, "Leave out the saved TTL"},
                                          {0}},
    .shared_flags = KW_ESCAPED_FLAG | KW_PACE_FLAG,
    .run = run_restore,
};

const struct kw_subcommand kw_delete_subcommand = {
    .name = "delete",
    .usage = "KEY [--snapshot FILE]",
    .help = "Delete a key at once, and free it without a stall.",
    .example = "delete old:index --snapshot index.kws.gz",
    .arguments = 1,
    .flags = (const struct kw_cli_flag[]){KW_SNAPSHOT_FLAG,
                                          DROP_IDMP_FLAG,
                                          {"force", NULL,
                                           "Go on even if the key changed while it was saved"},
                                          {0}},
    .shared_flags = KW_ESCAPED_FLAG | KW_PACE_FLAG,
    .run = run_delete,
};

const struct kw_subcommand kw_trim_subcommand = {
    .name = "trim",
    .usage = "KEY [--keep N] [--below SCORE] [--older-than TIME] [--dry-run]",
    .help = "Remove the old entries of a list, sorted set or stream, in small batches.",
    .example = "trim events --older-than 30d --save old.kws.gz",
    .arguments = 1,
    .flags =
        (const struct kw_cli_flag[]){
            {"keep", "N", "Remove all but the newest N, or the N highest scores"},
            {"below", "SCORE", "Remove what is below this score or stream id"},
            {"older-than", "TIME", "Remove by age, which stream ids tell, or scores with --unit"},
            {"unit", "UNIT", "A sorted set's scores are Unix times in s, ms, us or ns"},
            {"oldest", "END", "A list's old end: head if RPUSH fills it, tail if LPUSH does"},
            {"dry-run", NULL, "Count, and remove nothing"},
            {"save", "FILE", "Write each batch to this snapshot file before it is removed"},
            KW_SNAPSHOT_FLAG,
            DROP_IDMP_FLAG,
            {"force", NULL,
             "Go on even if a consumer group needs the entries, or --snapshot saw a change"},
            {0}},
    .shared_flags = KW_ESCAPED_FLAG | KW_PACE_FLAG,
    .run = run_trim,
};

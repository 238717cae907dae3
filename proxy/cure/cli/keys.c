/* keyweir snapshot, restore, delete and trim. Files are opened here, and never by the proxy. */
#include "proxy/cure/cli/keys.h"

#include "conf/text.h"
#include "proxy/cure/cli/file.h"
#include "proxy/jobs/order.h"

#include <inttypes.h>
#include <signal.h>
#include <stdio.h>

#define SCOPED_WRITER(name) __attribute__((cleanup(kw_writer_close))) struct kw_writer name
#define SCOPED_READER(name) __attribute__((cleanup(kw_reader_close))) struct kw_reader name

enum {
    PROGRESS_PAGES = 16
};

static volatile sig_atomic_t interrupted;

static void note_interrupt(KW_UNUSED int signal)
{
    interrupted = true;
}

struct transfer {
    struct kw_remote *proxy;
    long long id;
    char digits[24];
};

/* An interrupt is put off until the page in hand is through, so that no file is left half made. */
static bool begin(struct transfer *transfer, struct kw_cli *cli, const struct kw_order_words *words)
{
    struct sigaction action = {.sa_handler = note_interrupt, .sa_flags = SA_RESTART | SA_RESETHAND};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    KW_SCOPED_REPLY(id) = kw_remote_call(cli->proxies, words->argv, words->argc);
    *transfer = (struct transfer){.proxy = cli->proxies, .id = id ? id->integer : 0};
    (void)snprintf(transfer->digits, sizeof transfer->digits, "%lld", transfer->id);
    return id;
}

/* Returns the job as it ended, or NULL if the transfer did not go through. */
static redisReply *end(struct transfer *transfer, bool through)
{
    (void)signal(SIGINT, SIG_DFL);
    (void)signal(SIGTERM, SIG_DFL);
    if (through)
        return kw_cli_wait_for_job(transfer->proxy, transfer->id);
    if (interrupted)
        kw_cli_fail("interrupted");
    if (transfer->proxy->context) {
        kw_remote_send(transfer->proxy, KW_STRS(KW_STR("KEYWEIR"), KW_STR("JOB"),
                                                kw_str_of(transfer->digits), KW_STR("CANCEL")));
        freeReplyObject(kw_remote_read(transfer->proxy));
    }
    return NULL;
}

static bool show_progress(struct transfer *transfer, const char *label)
{
    KW_SCOPED_REPLY(job) = KW_REMOTE_CALL(transfer->proxy, KW_STR("KEYWEIR"), KW_STR("JOB"),
                                          kw_str_of(transfer->digits));
    if (job)
        kw_cli_progress(label, (uint64_t)kw_remote_field(job, "done")->integer,
                        (uint64_t)kw_remote_field(job, "total")->integer);
    return job;
}

static redisReply *pull_into(struct kw_writer *writer, struct kw_cli *cli,
                             const struct kw_order_words *words)
{
    struct transfer transfer;
    if (!kw_writer_may_start(writer) || !begin(&transfer, cli, words))
        return NULL;
    for (unsigned pages = 1; !interrupted; pages++) {
        KW_SCOPED_REPLY(page) = KW_REMOTE_CALL(transfer.proxy, KW_STR("KEYWEIR"), KW_STR("PULL"),
                                               kw_str_of(transfer.digits));
        if (page && page->type == REDIS_REPLY_NIL)
            return end(&transfer, true);
        if (!page || (page->len && !kw_writer_add(writer, kw_remote_str(page))))
            break;
        if (pages % PROGRESS_PAGES == 0 && !show_progress(&transfer, "saving"))
            break;
    }
    return end(&transfer, false);
}

static int reply_type(struct kw_remote *remote)
{
    KW_SCOPED_REPLY(reply) = kw_remote_read(remote);
    return reply ? reply->type : REDIS_REPLY_ERROR;
}

static enum kw_steadiness steadiness_of(struct kw_remote *watcher)
{
    kw_remote_send(watcher, KW_STRS(KW_STR("MULTI")));
    if (reply_type(watcher) != REDIS_REPLY_STATUS)
        return KW_UNWATCHED;
    kw_remote_send(watcher, KW_STRS(KW_STR("EXEC")));
    int type = reply_type(watcher);
    return type == REDIS_REPLY_ARRAY ? KW_UNCHANGED
           : type == REDIS_REPLY_NIL ? KW_CHANGED
                                     : KW_UNWATCHED;
}

/* Returns the job, if the file is whole and under its name. */
static redisReply *save_key(struct kw_cli *cli, struct kw_writer *writer,
                            const struct kw_order_words *words)
{
    __attribute__((cleanup(kw_remote_close))) struct kw_remote watcher =
        kw_remote_twin(cli->proxies);
    kw_remote_send(&watcher, KW_STRS(KW_STR("WATCH"), words->argv[2]));
    bool watched = reply_type(&watcher) == REDIS_REPLY_STATUS;
    redisReply *job = watcher.context ? pull_into(writer, cli, words) : NULL;
    if (job && kw_cli_job_is_done(job)) {
        writer->archive.ttl_ms = kw_remote_field(job, "ttl_ms")->integer;
        writer->archive.steadiness = watched ? steadiness_of(&watcher) : KW_UNWATCHED;
        if (kw_writer_commit(writer))
            return job;
    } else if (job) {
        kw_cli_print_outcome(cli, job);
    }
    freeReplyObject(job);
    return NULL;
}

static const char *const steadiness_texts[] = {
    "the key did not change meanwhile",
    "the key changed meanwhile, so the file may mix earlier and later content",
    "the key could not be watched, so it may have changed meanwhile"};

static enum kw_exit run_snapshot(struct kw_cli *cli)
{
    struct kw_order_words words;
    if (!kw_order_start(&words, cli, "SNAPSHOT", cli->argv[0]))
        return KW_EXIT_USAGE;
    SCOPED_WRITER(writer) = {.path = cli->argv[1], .overwrites = kw_cli_flag(cli, "force")};
    KW_SCOPED_REPLY(job) = save_key(cli, &writer, &words);
    if (!job)
        return KW_EXIT_FAILED;
    enum kw_steadiness steadiness = writer.archive.steadiness;
    if (!cli->json) {
        kw_cli_print("snapshot: %s into %s; %s", kw_remote_field(job, "message")->str, writer.path,
                     steadiness_texts[steadiness]);
        return KW_EXIT_DONE;
    }
    json_t *result = kw_json_pairs(job);
    json_object_set_new(result, "file", kw_json_bytes(kw_str_of(writer.path)));
    json_object_set_new(result, "changed",
                        steadiness == KW_UNWATCHED ? json_null()
                                                   : json_boolean(steadiness == KW_CHANGED));
    kw_cli_print_json(result);
    return KW_EXIT_DONE;
}

enum kw_exit kw_snapshot_first(struct kw_cli *cli, bool must_be_exact)
{
    struct kw_order_words words;
    SCOPED_WRITER(writer) = {.path = kw_cli_flag(cli, "snapshot")};
    if (!writer.path)
        return KW_EXIT_DONE;
    if (!kw_order_start(&words, cli, "SNAPSHOT", cli->argv[0]))
        return KW_EXIT_USAGE;
    KW_SCOPED_REPLY(job) = save_key(cli, &writer, &words);
    enum kw_steadiness steadiness = writer.archive.steadiness;
    if (!job)
        return KW_EXIT_FAILED;
    if (steadiness == KW_UNCHANGED)
        return KW_EXIT_DONE;
    bool stops = must_be_exact && !kw_cli_flag(cli, "force");
    kw_cli_fail("saved %s, but %s%s", writer.path, steadiness_texts[steadiness],
                stops ? "; nothing was removed, and --force goes on regardless" : "");
    return stops ? KW_EXIT_FAILED : KW_EXIT_DONE;
}

static struct kw_str records_ahead(struct kw_buf *kept, struct kw_str records)
{
    enum kw_record_kind kind;
    for (struct kw_value record; (record = kw_value_next(&records)).type;)
        if (kw_record_goes_ahead(record, &kind))
            kw_buf_add(kept, record.raw);
    return kw_buf_str(kept);
}

/* Returns 1 once the job has taken the page, 0 if it has ended, or -1. */
static int push(struct transfer *transfer, struct kw_str page)
{
    while (!interrupted) {
        KW_SCOPED_REPLY(taken) = KW_REMOTE_CALL(transfer->proxy, KW_STR("KEYWEIR"), KW_STR("PUSH"),
                                                kw_str_of(transfer->digits), page);
        if (!taken || taken->type == REDIS_REPLY_NIL)
            return taken ? 0 : -1;
        if (taken->integer)
            return 1;
    }
    return -1;
}

/* Returns whether the job has taken every page, or has ended. */
static bool push_file(struct transfer *transfer, const char *path, uint64_t total, bool ahead)
{
    SCOPED_READER(reader) = {.path = path};
    int status = 1;
    for (struct kw_str page; status > 0;) {
        if (!kw_reader_next(&reader, &page))
            return false;
        if (!page.len)
            return true;
        KW_SCOPED_BUF(kept);
        page = ahead ? records_ahead(&kept, page) : page;
        if (kept.failed)
            return !kw_cli_fail("out of memory");
        status = push(transfer, page);
        kw_cli_progress(ahead ? "restoring groups" : "restoring", reader.elements, total);
    }
    return !status;
}

static enum kw_exit run_restore(struct kw_cli *cli)
{
    struct kw_order_words words;
    if (!kw_order_start(&words, cli, "RESTORE", cli->argv[0]))
        return KW_EXIT_USAGE;
    SCOPED_READER(checked) = {.path = cli->argv[1]};
    for (struct kw_str page = KW_STR("-"); page.len;
         kw_cli_progress("checking", checked.elements, 0))
        if (!kw_reader_next(&checked, &page))
            return KW_EXIT_FAILED;

    char total[24], ahead[24];
    (void)snprintf(total, sizeof total, "%" PRIu64, checked.elements);
    (void)snprintf(ahead, sizeof ahead, "%" PRIu64, checked.groups + checked.pending);
    kw_order_add(&words, "SIZE");
    kw_order_add(&words, total);
    if (checked.pending) {
        kw_order_add(&words, "AHEAD");
        kw_order_add(&words, ahead);
    }
    kw_order_pass(&words, cli, "replace", "REPLACE");
    kw_order_pass(&words, cli, "persist", "PERSIST");
    struct transfer transfer;
    if (!begin(&transfer, cli, &words))
        return KW_EXIT_FAILED;
    bool through =
        (!checked.pending || push_file(&transfer, checked.path, checked.elements, true)) &&
        push_file(&transfer, checked.path, checked.elements, false);
    KW_SCOPED_REPLY(job) = end(&transfer, through);
    return job ? kw_cli_print_outcome(cli, job) : KW_EXIT_FAILED;
}

static enum kw_exit run_delete(struct kw_cli *cli)
{
    enum kw_exit status = kw_snapshot_first(cli, true);
    return status ? status
                  : kw_cli_run_job(
                        cli, false,
                        KW_STRS(KW_STR("KEYWEIR"), KW_STR("DELETE"), kw_str_of(cli->argv[0])));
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
    return KW_EXIT_DONE;
}

static enum kw_exit run_trim(struct kw_cli *cli)
{
    struct kw_order_words words;
    if (check_trim(cli) || !kw_order_start(&words, cli, "TRIM", cli->argv[0]))
        return KW_EXIT_USAGE;
    kw_order_pass(&words, cli, "keep", "KEEP");
    kw_order_pass(&words, cli, "below", "BELOW");
    kw_order_pass(&words, cli, "older-than", "AGE");
    kw_order_pass(&words, cli, "oldest", "OLDEST");
    kw_order_pass(&words, cli, "dry-run", "DRYRUN");
    bool dry = kw_cli_flag(cli, "dry-run");
    enum kw_exit status = dry ? KW_EXIT_DONE : kw_snapshot_first(cli, false);
    SCOPED_WRITER(writer) = {
        .path = kw_cli_flag(cli, "save"), .durable = true, .archive.ttl_ms = -1};
    if (status || dry || !writer.path)
        return status ? status : kw_cli_run_job(cli, false, words.argv, words.argc);
    kw_order_add(&words, "SAVE");
    KW_SCOPED_REPLY(job) = pull_into(&writer, cli, &words);
    return job ? kw_cli_print_outcome(cli, job) : KW_EXIT_FAILED;
}

const struct kw_subcommand kw_snapshot_subcommand = {
    .name = "snapshot",
    .usage = "KEY FILE",
    .help = "Save a key of any size to a gzip file.",
    .example = "snapshot user:index index.kws.gz",
    .least_arguments = 2,
    .most_arguments = 2,
    .flags = (const struct kw_cli_flag[]){{"force", NULL, "Overwrite the file"}, KW_PACE_FLAG, {0}},
    .run = run_snapshot,
};

const struct kw_subcommand kw_restore_subcommand = {
    .name = "restore",
    .usage = "KEY FILE [--replace]",
    .help = "Build a key from a snapshot, and swap it in at once.",
    .example = "restore user:index index.kws.gz --replace",
    .least_arguments = 2,
    .most_arguments = 2,
    .flags = (const struct kw_cli_flag[]){{"replace", NULL, "Overwrite the key"},
                                          {"persist", NULL, "Leave out the saved TTL"},
                                          KW_PACE_FLAG,
                                          {0}},
    .run = run_restore,
};

const struct kw_subcommand kw_delete_subcommand = {
    .name = "delete",
    .usage = "KEY [--snapshot FILE]",
    .help = "Delete a key at once, and free it without a stall.",
    .example = "delete old:index --snapshot index.kws.gz",
    .least_arguments = 1,
    .most_arguments = 1,
    .flags = (const struct kw_cli_flag[]){KW_SNAPSHOT_FLAG,
                                          {"force", NULL, "Even if it changed while it was saved"},
                                          KW_PACE_FLAG,
                                          {0}},
    .run = run_delete,
};

const struct kw_subcommand kw_trim_subcommand = {
    .name = "trim",
    .usage = "KEY [--keep N] [--below SCORE] [--older-than TIME] [--dry-run]",
    .help = "Remove the old entries of a list, sorted set or stream, in small batches.",
    .example = "trim events --older-than 30d --save old.kws.gz",
    .least_arguments = 1,
    .most_arguments = 1,
    .flags =
        (const struct kw_cli_flag[]){
            {"keep", "N", "Remove all but the newest N, or the N highest scores"},
            {"below", "SCORE", "Remove what is below this score or stream id"},
            {"older-than", "TIME", "Remove by age, which stream ids or Unix times as scores tell"},
            {"oldest", "END", "A list's old end: head if RPUSH fills it, tail if LPUSH does"},
            {"dry-run", NULL, "Count, and remove nothing"},
            {"save", "FILE", "Write each batch to this snapshot file before it is removed"},
            KW_SNAPSHOT_FLAG,
            KW_PACE_FLAG,
            {0}},
    .run = run_trim,
};

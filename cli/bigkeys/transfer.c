#include "cli/bigkeys/transfer.h"

#include "cli/bigkeys/watch.h"
#include "proxy/jobs/write.h"

#include <signal.h>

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
};

/* An interrupt is put off until the page in hand is through, so that no file is left half made. */
static bool begin(struct transfer *transfer, struct kw_cli *cli, const struct kw_job_command *words)
{
    struct sigaction action = {.sa_handler = note_interrupt, .sa_flags = SA_RESTART | SA_RESETHAND};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    KW_SCOPED_REPLY(id) = kw_remote_call(cli->proxies, words->argv, words->argc);
    *transfer = (struct transfer){.proxy = cli->proxies, .id = id ? id->integer : 0};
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
                                                KW_NUMBER(transfer->id), KW_STR("CANCEL")));
        freeReplyObject(kw_remote_read(transfer->proxy));
    }
    return NULL;
}

static bool show_progress(struct transfer *transfer, const char *label)
{
    KW_SCOPED_REPLY(job) = kw_cli_ask_job(transfer->proxy, "JOB", transfer->id, NULL);
    if (job)
        kw_cli_progress(label, (uint64_t)kw_remote_field(job, "done")->integer,
                        (uint64_t)kw_remote_field(job, "total")->integer);
    return job;
}

redisReply *kw_transfer_watch(struct kw_remote *watcher, struct kw_cli *cli,
                              const struct kw_job_command *words)
{
    struct transfer transfer;
    if (!begin(&transfer, cli, words))
        return NULL;
    while (!interrupted) {
        KW_SCOPED_REPLY(page) = kw_cli_ask_job(transfer.proxy, "PULL", transfer.id, NULL);
        if (!page || page->type == REDIS_REPLY_NIL)
            return end(&transfer, page);
        if (page->len && kw_key_watch_end(watcher) != KW_UNCHANGED) {
            kw_cli_fail(KW_CHANGED_SINCE_SAVED);
            break;
        }
    }
    return end(&transfer, false);
}

redisReply *kw_transfer_into(struct kw_writer *writer, struct kw_cli *cli,
                             const struct kw_job_command *words)
{
    struct transfer transfer;
    if (!kw_writer_may_start(writer) || !begin(&transfer, cli, words))
        return NULL;
    for (unsigned pages = 1; !interrupted; pages++) {
        KW_SCOPED_REPLY(page) = kw_cli_ask_job(transfer.proxy, "PULL", transfer.id, NULL);
        if (page && page->type == REDIS_REPLY_NIL)
            return end(&transfer, true);
        if (!page || (page->len && !kw_writer_add(writer, kw_remote_str(page))))
            break;
        if (pages % PROGRESS_PAGES == 0 && !show_progress(&transfer, "saving"))
            break;
    }
    return end(&transfer, false);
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
        KW_SCOPED_REPLY(taken) = kw_cli_ask_job(transfer->proxy, "PUSH", transfer->id, &page);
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
    KW_SCOPED_READER(reader) = {.path = path};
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

redisReply *kw_transfer_from(const struct kw_reader *checked, struct kw_cli *cli,
                             const struct kw_job_command *words)
{
    struct transfer transfer;
    if (!begin(&transfer, cli, words))
        return NULL;
    bool through =
        !checked->pending || push_file(&transfer, checked->path, checked->elements, true);
    return end(&transfer, through && push_file(&transfer, checked->path, checked->elements, false));
}

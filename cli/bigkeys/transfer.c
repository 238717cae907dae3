#include "cli/bigkeys/transfer.h"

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

/* An interrupt is put off until the page in hand is through, so that no file is left half made.
 * Returns the job's id, or 0. */
static long long begin(struct kw_remote *proxy, const struct kw_job_command *words)
{
    struct sigaction action = {.sa_handler = note_interrupt, .sa_flags = SA_RESTART | SA_RESETHAND};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    KW_SCOPED_REPLY(id) = kw_remote_call(proxy, words->argv, words->argc);
    return id ? id->integer : 0;
}

/* Returns the job as it ended, or NULL if the transfer did not go through. */
static redisReply *end(struct kw_remote *proxy, long long id, bool through)
{
    (void)signal(SIGINT, SIG_DFL);
    (void)signal(SIGTERM, SIG_DFL);
    if (through)
        return kw_cli_wait_for_job(proxy, id);
    if (interrupted)
        kw_cli_fail("interrupted");
    if (proxy->context) {
        kw_remote_send(proxy,
                       KW_STRS(KW_STR("KEYWEIR"), KW_STR("JOB"), KW_NUMBER(id), KW_STR("CANCEL")));
        freeReplyObject(kw_remote_read(proxy));
    }
    return NULL;
}

static bool show_progress(struct kw_remote *proxy, long long id, const char *label)
{
    KW_SCOPED_REPLY(job) = kw_cli_ask_job(proxy, "JOB", id, NULL);
    if (job)
        kw_cli_progress(label, kw_remote_count(job, "done"), kw_remote_count(job, "total"));
    return job;
}

static int reply_type(struct kw_remote *remote, const struct kw_str *argv, size_t argc)
{
    kw_remote_send(remote, argv, argc);
    KW_SCOPED_REPLY(reply) = kw_remote_read(remote);
    return reply ? reply->type : REDIS_REPLY_ERROR;
}

bool kw_key_watch_start(struct kw_remote *watcher, const struct kw_cli *cli)
{
    *watcher = kw_remote_twin(cli->proxies);
    return reply_type(watcher, KW_STRS(KW_STR("WATCH"), cli->key)) == REDIS_REPLY_STATUS;
}

enum kw_key_change kw_key_watch_end(struct kw_remote *watcher)
{
    if (reply_type(watcher, KW_STRS(KW_STR("MULTI"))) != REDIS_REPLY_STATUS)
        return KW_UNWATCHED;
    int type = reply_type(watcher, KW_STRS(KW_STR("EXEC")));
    return type == REDIS_REPLY_ARRAY ? KW_UNCHANGED
           : type == REDIS_REPLY_NIL ? KW_CHANGED
                                     : KW_UNWATCHED;
}

redisReply *kw_transfer_watch(struct kw_remote *watcher, struct kw_remote *proxy,
                              const struct kw_job_command *words)
{
    long long id = begin(proxy, words);
    if (!id)
        return NULL;
    while (!interrupted) {
        KW_SCOPED_REPLY(page) = kw_cli_ask_job(proxy, "PULL", id, NULL);
        if (!page || page->type == REDIS_REPLY_NIL)
            return end(proxy, id, page);
        if (page->len && kw_key_watch_end(watcher) != KW_UNCHANGED) {
            kw_cli_fail(KW_CHANGED_SINCE_SAVED);
            break;
        }
    }
    return end(proxy, id, false);
}

redisReply *kw_transfer_into(struct kw_writer *writer, struct kw_remote *proxy,
                             const struct kw_job_command *words)
{
    long long id = kw_writer_may_start(writer) ? begin(proxy, words) : 0;
    if (!id)
        return NULL;
    for (unsigned pages = 1; !interrupted; pages++) {
        KW_SCOPED_REPLY(page) = kw_cli_ask_job(proxy, "PULL", id, NULL);
        if (page && page->type == REDIS_REPLY_NIL)
            return end(proxy, id, true);
        if (!page || (page->len && !kw_writer_add(writer, kw_remote_str(page))))
            break;
        if (pages % PROGRESS_PAGES == 0 && !show_progress(proxy, id, "saving"))
            break;
    }
    return end(proxy, id, false);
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
static int push(struct kw_remote *proxy, long long id, struct kw_str page)
{
    while (!interrupted) {
        KW_SCOPED_REPLY(taken) = kw_cli_ask_job(proxy, "PUSH", id, &page);
        if (!taken || taken->type == REDIS_REPLY_NIL)
            return taken ? 0 : -1;
        if (taken->integer)
            return 1;
    }
    return -1;
}

/* Returns whether the job has taken every page, or has ended. */
static bool push_file(struct kw_remote *proxy, long long id, const char *path, uint64_t total,
                      bool ahead)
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
        status = push(proxy, id, page);
        kw_cli_progress(ahead ? "restoring groups" : "restoring", reader.elements, total);
    }
    return !status;
}

redisReply *kw_transfer_from(const struct kw_reader *checked, struct kw_remote *proxy,
                             const struct kw_job_command *words)
{
    long long id = begin(proxy, words);
    if (!id)
        return NULL;
    bool through =
        !checked->pending || push_file(proxy, id, checked->path, checked->elements, true);
    return end(proxy, id, through && push_file(proxy, id, checked->path, checked->elements, false));
}

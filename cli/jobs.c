/* keyweir jobs, and how a subcommand starts a job and waits for it. */
#include "cli/jobs.h"

#include "conf/text.h"
#include "proxy/jobs/write.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

void kw_job_command_add(struct kw_job_command *words, const char *word)
{
    words->argv[words->argc++] = kw_str_of(word);
}

void kw_job_command_add_number(struct kw_job_command *words, const char *keyword, uint64_t number)
{
    kw_job_command_add(words, keyword);
    words->argv[words->argc] = kw_number_text(words->digits[words->argc], (int64_t)number);
    words->argc++;
}

void kw_job_command_pass(struct kw_job_command *words, const struct kw_cli *cli, const char *flag,
                         const char *keyword)
{
    const char *value = kw_cli_flag(cli, flag);
    if (value)
        kw_job_command_add(words, keyword);
    if (value && *value)
        kw_job_command_add(words, value);
}

struct kw_job_command kw_job_command_of(const struct kw_cli *cli, const char *command)
{
    struct kw_job_command words = {{KW_STR("KEYWEIR"), kw_str_of(command), cli->key},
                                   .argc = cli->key.ptr ? 3 : 2};
    kw_job_command_pass(&words, cli, "pace", "PACE");
    return words;
}

static bool has_ended(const redisReply *job)
{
    struct kw_str state = kw_remote_text(job, "state");
    return kw_str_is(state, "done") || kw_str_is(state, "failed") || kw_str_is(state, "cancelled");
}

redisReply *kw_cli_ask_job(struct kw_remote *proxy, const char *command, long long id,
                           const struct kw_str *more)
{
    struct kw_str argv[] = {KW_STR("KEYWEIR"), kw_str_of(command), KW_NUMBER(id),
                            more ? *more : KW_STR("")};
    return kw_remote_call(proxy, argv, more ? 4 : 3);
}

redisReply *kw_cli_wait_for_job(struct kw_remote *proxy, long long id)
{
    char label[64];
    for (useconds_t pause = 2000;; pause = KW_MIN(pause * 3 / 2, 100000U)) {
        usleep(pause);
        redisReply *job = kw_cli_ask_job(proxy, "JOB", id, NULL);
        if (!job || has_ended(job))
            return job;
        bool paused = kw_str_is(kw_remote_text(job, "state"), "paused");
        snprintf(label, sizeof label, "job %lld: %s", id,
                 paused ? "paused" : kw_remote_text(job, "phase").ptr);
        kw_cli_progress(label, kw_remote_count(job, "done"), kw_remote_count(job, "total"));
        freeReplyObject(job);
    }
}

bool kw_cli_job_is_done(const redisReply *job)
{
    return kw_str_is(kw_remote_text(job, "state"), "done");
}

enum kw_exit kw_cli_print_outcome(const struct kw_cli *cli, const redisReply *job)
{
    if (!job)
        return KW_EXIT_FAILED;
    bool done = kw_cli_job_is_done(job);
    KW_SCOPED_BUF(line);
    kw_buf_add(&line, kw_remote_text(job, "kind"));
    if (kw_remote_text(job, "key").len) {
        kw_buf_add(&line, KW_STR(" "));
        kw_text_add_word(&line, kw_remote_text(job, "key"));
    }
    kw_buf_printf(&line, ": %s", kw_remote_text(job, "message").ptr);
    if (cli->json)
        kw_cli_print_json(kw_json_pairs(job));
    else if (done)
        kw_cli_print("%s", kw_text_of(&line));
    return done ? KW_EXIT_DONE : kw_cli_fail("%s", kw_text_of(&line));
}

enum kw_exit kw_cli_run_job(const struct kw_cli *cli, struct kw_remote *proxy,
                            const struct kw_job_command *words)
{
    KW_SCOPED_REPLY(id) = kw_remote_call(proxy, words->argv, words->argc);
    KW_SCOPED_REPLY(job) = id ? kw_cli_wait_for_job(proxy, id->integer) : NULL;
    return kw_cli_print_outcome(cli, job);
}

static void print_row(const redisReply *job)
{
    KW_SCOPED_BUF(key);
    if (kw_remote_text(job, "key").len)
        kw_text_add_word(&key, kw_remote_text(job, "key"));
    char progress[48];
    snprintf(progress, sizeof progress, "%" PRIu64 "/%" PRIu64, kw_remote_count(job, "done"),
             kw_remote_count(job, "total"));
    kw_cli_print("%-10" PRIu64 " %-9s %-9s %17s %7.1fs %3" PRIu64 "  %s  %s",
                 kw_remote_count(job, "id"), kw_remote_text(job, "kind").ptr,
                 kw_remote_text(job, "state").ptr, progress,
                 (double)kw_remote_count(job, "elapsed_ms") / 1000, kw_remote_count(job, "db"),
                 kw_text_of(&key), kw_remote_text(job, has_ended(job) ? "message" : "phase").ptr);
}

static enum kw_exit list(struct kw_cli *cli)
{
    enum kw_exit status = KW_EXIT_DONE;
    json_t *all = cli->json ? json_array() : NULL;
    if (!cli->json)
        kw_cli_print("%-10s %-9s %-9s %17s %8s %3s  %s", "ID", "KIND", "STATE", "PROGRESS", "TIME",
                     "DB", "KEY");
    for (size_t at = 0; at < cli->proxy_count; at++) {
        KW_SCOPED_REPLY(jobs) =
            KW_REMOTE_CALL(&cli->proxies[at], KW_STR("KEYWEIR"), KW_STR("JOBS"));
        status = jobs ? status : KW_EXIT_FAILED;
        for (size_t each = 0; jobs && each < jobs->elements; each++) {
            if (cli->json)
                json_array_append_new(all, kw_json_pairs(jobs->element[each]));
            else
                print_row(jobs->element[each]);
        }
    }
    if (cli->json)
        kw_cli_print_json(all);
    return status;
}

static enum kw_exit run(struct kw_cli *cli)
{
    if (!cli->argc)
        return list(cli);
    struct kw_str verb = kw_str_of(cli->argv[0]);
    int64_t id;
    if (cli->argc != 2 || !kw_str_to_int(kw_str_of(cli->argv[1]), &id) ||
        !(kw_str_is(verb, "pause") || kw_str_is(verb, "resume") || kw_str_is(verb, "cancel")))
        return kw_cli_misuse(cli, "expected pause, resume or cancel, and a job's id");
    KW_SCOPED_REPLY(reply) = kw_cli_ask_job(cli->proxies, "JOB", id, &verb);
    return reply ? list(cli) : KW_EXIT_FAILED;
}

const struct kw_subcommand kw_jobs_subcommand = {
    .name = "jobs",
    .usage = "[pause|resume|cancel ID]",
    .help = "List background jobs, or steer one",
    .example = "jobs pause 482113001",
    .optional_arguments = 2,
    .run = run,
};

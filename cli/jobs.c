/* keyweir jobs, and how a subcommand starts a job and waits for it. */
#include "cli/jobs.h"

#include "conf/text.h"
#include "proxy/jobs/admin.h"
#include "proxy/jobs/write.h"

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

bool kw_job_command_start(struct kw_job_command *words, const struct kw_cli *cli,
                          const char *command)
{
    const char *pace = kw_cli_flag(cli, "pace");
    *words = (struct kw_job_command){{KW_STR("KEYWEIR"), kw_str_of(command)}, .argc = 2};
    if (cli->key.ptr)
        words->argv[words->argc++] = cli->key;
    kw_job_command_pass(words, cli, "pace", "PACE");
    return !pace || kw_pace_read(kw_str_of(pace), &(enum kw_pace){0}) ||
           !kw_cli_misuse(cli, "--pace is adaptive or gentle");
}

static struct kw_str text_in(const redisReply *job, const char *name)
{
    return kw_remote_str(kw_remote_field(job, name));
}

static long long number_in(const redisReply *job, const char *name)
{
    return kw_remote_field(job, name)->integer;
}

static bool has_ended(const redisReply *job)
{
    struct kw_str state = text_in(job, "state");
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
        bool paused = kw_str_is(text_in(job, "state"), "paused");
        snprintf(label, sizeof label, "job %lld: %s", id,
                 paused ? "paused" : text_in(job, "phase").ptr);
        kw_cli_progress(label, (uint64_t)number_in(job, "done"), (uint64_t)number_in(job, "total"));
        freeReplyObject(job);
    }
}

bool kw_cli_job_is_done(const redisReply *job)
{
    return kw_str_is(text_in(job, "state"), "done");
}

enum kw_exit kw_cli_print_outcome(const struct kw_cli *cli, const redisReply *job)
{
    if (!job)
        return KW_EXIT_FAILED;
    bool done = kw_cli_job_is_done(job);
    KW_SCOPED_BUF(line);
    kw_buf_add(&line, text_in(job, "kind"));
    if (text_in(job, "key").len) {
        kw_buf_add(&line, KW_STR(" "));
        kw_text_add_word(&line, text_in(job, "key"));
    }
    kw_buf_printf(&line, ": %s", text_in(job, "message").ptr);
    if (cli->json)
        kw_cli_print_json(kw_json_pairs(job));
    else if (done)
        kw_cli_print("%s", kw_text_of(&line));
    return done ? KW_EXIT_DONE : kw_cli_fail("%s", kw_text_of(&line));
}

enum kw_exit kw_cli_run_job(struct kw_cli *cli, bool on_every_proxy, const struct kw_str *argv,
                            size_t argc)
{
    enum kw_exit status = KW_EXIT_DONE;
    for (size_t at = 0; at < (on_every_proxy ? cli->proxy_count : 1); at++) {
        KW_SCOPED_REPLY(id) = kw_remote_call(&cli->proxies[at], argv, argc);
        KW_SCOPED_REPLY(job) = id ? kw_cli_wait_for_job(&cli->proxies[at], id->integer) : NULL;
        if (kw_cli_print_outcome(cli, job) != KW_EXIT_DONE)
            status = KW_EXIT_FAILED;
    }
    return status;
}

static void print_row(const redisReply *job)
{
    KW_SCOPED_BUF(key);
    if (text_in(job, "key").len)
        kw_text_add_word(&key, text_in(job, "key"));
    char progress[48];
    snprintf(progress, sizeof progress, "%lld/%lld", number_in(job, "done"),
             number_in(job, "total"));
    kw_cli_print("%-10lld %-9s %-9s %17s %7.1fs %3lld  %s  %s", number_in(job, "id"),
                 text_in(job, "kind").ptr, text_in(job, "state").ptr, progress,
                 (double)number_in(job, "elapsed_ms") / 1000, number_in(job, "db"),
                 kw_text_of(&key), text_in(job, has_ended(job) ? "message" : "phase").ptr);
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
    .most_arguments = 2,
    .run = run,
};

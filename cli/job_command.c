#include "cli/job_command.h"

#include "proxy/jobs/write.h"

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
    return !pace || kw_str_is(kw_str_of(pace), "adaptive") ||
           kw_str_is(kw_str_of(pace), "gentle") ||
           !kw_cli_misuse(cli, "--pace is adaptive or gentle");
}

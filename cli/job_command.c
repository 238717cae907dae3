#include "cli/job_command.h"

void kw_order_add(struct kw_order_words *words, const char *word)
{
    words->argv[words->argc++] = kw_str_of(word);
}

void kw_order_pass(struct kw_order_words *words, const struct kw_cli *cli, const char *flag,
                   const char *keyword)
{
    const char *value = kw_cli_flag(cli, flag);
    if (value)
        kw_order_add(words, keyword);
    if (value && *value)
        kw_order_add(words, value);
}

bool kw_order_start(struct kw_order_words *words, const struct kw_cli *cli, const char *command)
{
    const char *pace = kw_cli_flag(cli, "pace");
    *words = (struct kw_order_words){{KW_STR("KEYWEIR"), kw_str_of(command)}, 2};
    if (cli->key.ptr)
        words->argv[words->argc++] = cli->key;
    kw_order_pass(words, cli, "pace", "PACE");
    return !pace || kw_str_is(kw_str_of(pace), "adaptive") ||
           kw_str_is(kw_str_of(pace), "gentle") ||
           !kw_cli_misuse(cli, "--pace is adaptive or gentle");
}

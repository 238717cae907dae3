/* Parses the flags of a subcommand, and prints their help. */
#include "cli/subcommand.h"

#include "cli/remote.h"
#include "conf/text.h"

#include <getopt.h>

enum {
    MOST_FLAGS = 32,
    FIRST_FLAG_CODE = 256
};

/* Lists the subcommand's own flags, then the shared ones. Returns how many there are. */
static size_t list_flags(const struct kw_subcommand *subcommand,
                         const struct kw_cli_flag *all[MOST_FLAGS])
{
    static const struct kw_cli_flag json[] = {{"json", NULL, "Print the result as JSON"}, {0}};
    static const struct kw_cli_flag help[] = {{"help", NULL, "Print this help"}, {0}};
    static const struct kw_cli_flag escaped[] = {
        {"escaped", NULL, "In KEY, \\xHH is a byte, as scan shows it"}, {0}};
    static const struct kw_cli_flag pace[] = {
        {"pace", "PACE", "adaptive or gentle, in place of the policy's"}, {0}};
    const struct kw_cli_flag *tables[] = {subcommand->flags,
                                          subcommand->shared_flags & KW_ESCAPED_FLAG ? escaped
                                                                                     : NULL,
                                          subcommand->shared_flags & KW_PACE_FLAG ? pace : NULL,
                                          subcommand->local ? NULL : kw_remote_flags,
                                          subcommand->name[0] ? json : NULL,
                                          help};
    size_t count = 0;
    for (size_t i = 0; i < KW_COUNT(tables); i++) {
        for (const struct kw_cli_flag *flag = tables[i]; flag && flag->name; flag++)
            all[count++] = flag;
    }
    return count;
}

void kw_cli_print_flags(const struct kw_subcommand *subcommand)
{
    const struct kw_cli_flag *flags[MOST_FLAGS];
    for (size_t i = 0, count = list_flags(subcommand, flags); i < count; i++) {
        int width = 16 - (int)strlen(flags[i]->name);
        printf("  --%s %-*s %s\n", flags[i]->name, width, flags[i]->value ? flags[i]->value : "",
               flags[i]->help);
    }
}

enum kw_exit kw_cli_misuse(const struct kw_cli *cli, const char *format, ...)
{
    KW_SCOPED_BUF(message);
    va_list arguments;
    va_start(arguments, format);
    kw_buf_vprintf(&message, format, arguments);
    va_end(arguments);
    kw_cli_fail("%s", kw_text_of(&message));
    const char *name = cli->subcommand->name;
    const char *space = name[0] ? " " : "";
    fprintf(stderr, "Usage: keyweir%s%s %s\nSee keyweir%s%s --help.\n", space, name,
            cli->subcommand->usage, space, name);
    return KW_EXIT_USAGE;
}

/* What follows an = is left out: it may be a password. */
static enum kw_exit refuse_flag(const struct kw_cli *cli, const struct option *options, int code,
                                const char *word)
{
    if (optopt >= FIRST_FLAG_CODE)
        return kw_cli_misuse(cli, "--%s %s value", options[optopt - FIRST_FLAG_CODE].name,
                             code == ':' ? "needs a" : "takes no");
    char letter = (char)optopt;
    struct kw_nearest nearest = {.typed = {&letter, 1}};
    if (!letter)
        nearest.typed = (struct kw_str){word + 2, strcspn(word + 2, "=")};
    for (; options->name; options++) {
        if (!letter || options->name[0] == letter || !nearest.name)
            kw_nearest_offer(&nearest, options->name);
    }
    return kw_cli_misuse(cli, "unknown flag %s%.*s; did you mean --%s?", letter ? "-" : "--",
                         (int)nearest.typed.len, nearest.typed.ptr, nearest.name);
}

enum kw_exit kw_cli_parse(struct kw_cli *cli, int argc, char **argv)
{
    const struct kw_cli_flag *flags[MOST_FLAGS];
    struct option options[MOST_FLAGS + 1] = {0};
    for (size_t i = 0, count = list_flags(cli->subcommand, flags); i < count; i++)
        options[i] = (struct option){flags[i]->name, flags[i]->value != NULL, NULL,
                                     FIRST_FLAG_CODE + (int)i};
    for (int code; (code = getopt_long(argc, argv, ":h", options, NULL)) != -1;) {
        if (code == '?' || code == ':')
            return refuse_flag(cli, options, code, argv[optind - 1]);
        struct kw_flag flag = {code == 'h' ? "help" : options[code - FIRST_FLAG_CODE].name,
                               optarg ? optarg : ""};
        KW_ARENA_PUSH(&cli->arena, &cli->given, flag);
    }
    cli->argv = argv + optind;
    cli->argc = (size_t)(argc - optind);
    cli->json = kw_cli_flag(cli, "json");
    return cli->arena.failed ? kw_cli_fail("out of memory") : KW_EXIT_DONE;
}

const char *kw_cli_flag(const struct kw_cli *cli, const char *name)
{
    for (size_t i = cli->given.count; i--;) {
        if (!strcmp(cli->given.items[i].option, name))
            return cli->given.items[i].value;
    }
    return NULL;
}

bool kw_cli_number(const struct kw_cli *cli, const char *name, const struct kw_measure *measure,
                   uint64_t least, uint64_t most, uint64_t *value)
{
    const char *text = kw_cli_flag(cli, name);
    KW_SCOPED_BUF(why);
    if (!text || kw_quantity_parse(measure, kw_str_of(text), least, most, value, &why))
        return true;
    kw_cli_misuse(cli, "invalid --%s \"%s\": %s", name, text, kw_text_of(&why));
    return false;
}

static struct kw_source source_of_flags(struct kw_cli *cli)
{
    struct kw_flag *flags = kw_arena_alloc(&cli->arena, cli->given.count * sizeof *flags);
    size_t count = 0;
    for (size_t i = 0; flags && i < cli->given.count; i++) {
        struct kw_flag flag = cli->given.items[i];
        if (!strcmp(flag.option, "backend"))
            flags[count++] = (struct kw_flag){"url", flag.value};
        else if (!strcmp(flag.option, "observe"))
            flags[count++] = (struct kw_flag){"observe", "yes"};
        else if (!strcmp(flag.option, "listen") || !strcmp(flag.option, "metrics") ||
                 !strcmp(flag.option, "threads"))
            flags[count++] = flag;
    }
    return (struct kw_source){.flags = flags, .flag_count = count};
}

struct kw_config *kw_cli_load(struct kw_cli *cli, const char *path, bool offline,
                              enum kw_exit *status)
{
    struct kw_source source = source_of_flags(cli);
    source.offline = offline;
    KW_SCOPED_BUF(problems);
    /* Loading the flags alone tells wrong usage from an invalid file. */
    struct kw_config *config = kw_config_load(&source, NULL, &problems);
    *status = config ? KW_EXIT_FAILED : KW_EXIT_USAGE;
    if (config && path) {
        kw_config_unref(config);
        source.path = path;
        config = kw_config_load(&source, NULL, &problems);
    }
    fputs(kw_text_of(&problems), stderr);
    return config;
}

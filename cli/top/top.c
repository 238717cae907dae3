/* keyweir top. */
#include "cli/top/fleet.h"
#include "cli/top/view.h"
#include "conf/text.h"

#include <locale.h>
#include <unistd.h>

enum {
    SNAPSHOT_WIDTH = 400,
    USUAL_INTERVAL_MS = 1000,
    LEAST_INTERVAL_MS = 100,
    MOST_INTERVAL_MS = 3600 * 1000
};

static void print_pane(const struct kw_pane *pane)
{
    size_t count = json_array_size(pane->rows);
    printf("\n%s%s\n", pane->title, count ? "" : ": none");
    for (size_t i = 0; count && i <= count; i++) {
        KW_SCOPED_BUF(line);
        kw_pane_add_line(&line, pane, i ? json_array_get(pane->rows, i - 1) : NULL);
        kw_cli_print("  %s", kw_text_of(&line));
    }
    const char *advice = kw_json_text(json_array_get(pane->rows, 0), "advice");
    if (*advice)
        kw_cli_print("  The first: %s", advice);
}

static void print_once(json_t *fleet, bool as_json)
{
    struct kw_pane panes[KW_PANES] = {0};
    kw_panes_fill(panes, fleet, SNAPSHOT_WIDTH);
    if (as_json)
        return kw_cli_print_json(json_incref(fleet));
    KW_SCOPED_BUF(summary);
    kw_view_add_summary(&summary, fleet);
    kw_cli_print("%s", kw_text_of(&summary));
    size_t i;
    json_t *notice;
    json_array_foreach (json_object_get(fleet, "notices"), i, notice)
        kw_cli_print("%s", json_string_value(notice));
    for (i = 0; i < KW_PANES; i++)
        print_pane(&panes[i]);
}

static enum kw_exit show_once(struct kw_cli *cli)
{
    KW_SCOPED_JSON(fleet) = json_object();
    size_t answers = 0;
    for (size_t i = 0; i < cli->proxy_count; i++) {
        KW_SCOPED_JSON(status) = kw_poll_once(&cli->proxies[i]);
        answers += status != NULL;
        kw_fleet_add(fleet, cli->proxies[i].name, status);
    }
    if (answers)
        print_once(fleet, cli->json);
    return answers == cli->proxy_count ? KW_EXIT_DONE : KW_EXIT_FAILED;
}

/* Waits for one proxy to answer before it takes the screen, so that a wrong address or login is
 * explained. */
static enum kw_exit show_live(struct kw_cli *cli, uint64_t interval_ms)
{
    struct kw_poller *pollers = kw_arena_alloc(&cli->arena, cli->proxy_count * sizeof *pollers);
    json_t *first = NULL;
    size_t asked = 0, started = 0;
    if (!pollers)
        return kw_cli_fail("out of memory");
    while (!first && asked < cli->proxy_count)
        first = kw_poll_once(&cli->proxies[asked++]);
    if (!first)
        return KW_EXIT_FAILED;
    int error = 0;
    while (!error && started < cli->proxy_count) {
        pollers[started] = (struct kw_poller){&cli->proxies[started], .interval_ms = interval_ms};
        error = kw_poller_start(&pollers[started], started + 1 == asked ? first : NULL);
        started += !error;
    }
    enum kw_exit status =
        error ? kw_cli_fail("cannot start a thread: %s", strerror(error)) : KW_EXIT_DONE;
    if (!status && !kw_screen_run(pollers, started))
        status = kw_cli_fail("cannot draw on this terminal; check TERM, or use --once");
    for (size_t i = 0; i < started; i++)
        if (!kw_poller_stop(&pollers[i]))
            _exit((int)status);
    return status;
}

static enum kw_exit run(struct kw_cli *cli)
{
    uint64_t interval_ms = USUAL_INTERVAL_MS;
    if (!kw_cli_number(cli, "interval", &kw_durations, LEAST_INTERVAL_MS, MOST_INTERVAL_MS,
                       &interval_ms))
        return KW_EXIT_USAGE;
    setlocale(LC_CTYPE, "");
    const char *terminal = getenv("TERM");
    bool live =
        isatty(STDOUT_FILENO) && isatty(STDIN_FILENO) && terminal && strcmp(terminal, "dumb") != 0;
    return live && !cli->json && !kw_cli_flag(cli, "once") ? show_live(cli, interval_ms)
                                                           : show_once(cli);
}

const struct kw_subcommand kw_top_subcommand = {
    .name = "top",
    .usage = "[--interval TIME] [--once]",
    .help = "Watch hot keys, refusals, big keys, jobs and nodes.",
    .example = "top --proxy redis://10.0.0.7:6380 --proxy redis://10.0.0.8:6380",
    .flags = (const struct kw_cli_flag[]){{"interval", "TIME", "How often to ask (1s)"},
                                          {"once", NULL,
                                           "Print one snapshot, as happens off a terminal"},
                                          {0}},
    .run = run,
};

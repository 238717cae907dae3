/* keyweir scan. */
#include "cli/bigkeys/tables.h"
#include "cli/jobs.h"
#include "conf/text.h"

#include <errno.h>
#include <stdio.h>

enum {
    MOST_COLUMNS = 12,
    WIDEST_COLUMN = 48 /* a longer cell pushes its own row along */
};

/* With no row, the headings. Widens `widths` to fit, or prints within them. */
static void lay_out(const struct kw_column *columns, const json_t *row, size_t *widths, bool prints)
{
    KW_SCOPED_BUF(line);
    for (size_t i = 0; columns[i].heading; i++) {
        KW_SCOPED_BUF(cell);
        if (row)
            kw_cell_add(&cell, &columns[i], row);
        else
            kw_buf_add(&cell, kw_str_of(columns[i].heading));
        size_t width = KW_MIN(kw_text_characters(kw_buf_str(&cell)), WIDEST_COLUMN);
        widths[i] = KW_MAX(widths[i], width);
        int padding = (int)(widths[i] - width);
        bool right = columns[i].format >= KW_SHOW_COUNT;
        kw_buf_printf(&line, "  %*s%s%*s", right ? padding : 0, "", kw_text_of(&cell),
                      right || !columns[i + 1].heading ? 0 : padding, "");
    }
    if (prints)
        kw_cli_print("%s", kw_text_of(&line));
}

static void print_table(const struct kw_table *table, const json_t *report, size_t most)
{
    KW_SCOPED_JSON(rows) = kw_table_rows(table, report);
    size_t count = KW_MIN(json_array_size(rows), most), widths[MOST_COLUMNS] = {0};
    if (count)
        printf("\n%s\n", table->title);
    for (int prints = 0; count && prints < 2; prints++) {
        lay_out(table->columns, NULL, widths, prints);
        for (size_t i = 0; i < count; i++)
            lay_out(table->columns, json_array_get(rows, i), widths, prints);
    }
    if (count < json_array_size(rows))
        kw_cli_print("  and %zu more", json_array_size(rows) - count);
}

static void print_advice(const json_t *offenders)
{
    KW_SCOPED_JSON(given) = json_object();
    for (size_t i = 0; i < json_array_size(offenders); i++) {
        const json_t *row = json_array_get(offenders, i);
        if (!i)
            puts("\nCures");
        if (!json_object_get(given, kw_json_text(row, "advice")))
            kw_cli_print("  %s: %s", kw_json_text(row, "cure"), kw_json_text(row, "advice"));
        json_object_set_new(given, kw_json_text(row, "advice"), json_true());
    }
}

static void print_report(const json_t *report, size_t most)
{
    for (const struct kw_table *table = kw_scan_tables; table->title; table++)
        print_table(table, report, most);
    print_advice(kw_field_of(report, "offenders"));
    const json_t *warnings = kw_field_of(report, "health");
    for (size_t i = 0; i < json_array_size(warnings); i++) {
        const json_t *warning = json_array_get(warnings, i);
        if (!i)
            puts("\nHealth");
        const char *node = kw_json_text(warning, "node");
        kw_cli_print("  %s: %s", *node ? node : "keyweir", kw_json_text(warning, "problem"));
        kw_cli_print("    Fix: %s", kw_json_text(warning, "fix"));
    }
}

static bool write_page(const char *path, const json_t *report)
{
    KW_SCOPED_BUF(page);
    kw_html_add(&page, report);
    errno = ENOMEM;
    FILE *file = page.failed ? NULL : fopen(path, "we");
    bool written = file && fwrite(page.data, kw_buf_len(&page), 1, file);
    return (file && !fclose(file) && written) ||
           !kw_cli_fail("cannot write %s: %s", path, strerror(errno));
}

static json_t *fetch_report(struct kw_cli *cli, long long id)
{
    KW_SCOPED_REPLY(job) = kw_cli_wait_for_job(cli->proxies, id);
    if (!job || !kw_cli_job_is_done(job)) {
        kw_cli_print_outcome(cli, job);
        return NULL;
    }
    KW_SCOPED_REPLY(text) = kw_cli_ask_job(cli->proxies, "PULL", id, NULL);
    json_t *report = text && text->str ? json_loadb(text->str, text->len, 0, NULL) : NULL;
    if (text && !report)
        kw_cli_fail("job %lld has no report; a proxy keeps those of its last four scans", id);
    return report;
}

static enum kw_exit run(struct kw_cli *cli)
{
    uint64_t most = SIZE_MAX, id = 0;
    if (!kw_cli_number(cli, "top", &kw_counts, 1, INT64_MAX, &most) ||
        !kw_cli_number(cli, "job", &kw_counts, 1, INT64_MAX, &id))
        return KW_EXIT_USAGE;
    const char *match = kw_cli_flag(cli, "match");
    if (match && !*match)
        return kw_cli_misuse(cli, "--match takes a pattern");
    struct kw_job_command words = kw_job_command_of(cli, "SCAN");
    kw_job_command_pass(&words, cli, "match", "MATCH");
    kw_job_command_pass(&words, cli, "items", "ITEMS");
    if (kw_cli_flag(cli, "db") || cli->proxies->db)
        kw_job_command_add(&words, "THISDB");
    KW_SCOPED_REPLY(started) = id ? NULL : kw_remote_call(cli->proxies, words.argv, words.argc);
    id = started ? (uint64_t)started->integer : id;
    KW_SCOPED_JSON(report) = id ? fetch_report(cli, (long long)id) : NULL;
    if (!report)
        return KW_EXIT_FAILED;
    const char *path = kw_cli_flag(cli, "html");
    bool written = path && write_page(path, report);
    KW_SCOPED_BUF(summary);
    kw_summary_add(&summary, report);
    if (cli->json)
        kw_cli_print_json(json_incref(report));
    else
        kw_cli_print("%s", kw_text_of(&summary));
    if (!cli->json && !written)
        print_report(report, most);
    return path && !written ? KW_EXIT_FAILED : KW_EXIT_DONE;
}

const struct kw_subcommand kw_scan_subcommand = {
    .name = "scan",
    .usage = "[--match PATTERN] [--html FILE]",
    .help = "List every key that is over its rule's limits, and check Redis's health.",
    .example = "scan --html big-keys.html",
    .flags =
        (const struct kw_cli_flag[]){
            {"match", "PATTERN", "Only keys that match this glob"},
            {"items", NULL, "Read large collections to their end, so as to miss no large item"},
            {"html", "FILE", "Write the report as one page with charts"},
            {"top", "N", "Print at most this many rows of each table"},
            {"job", "ID", "Show the report of that scan, a scheduled one say, and start none"},
            {0}},
    .shared_flags = KW_PACE_FLAG,
    .run = run,
};

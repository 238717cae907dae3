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

static void print_heading(const char *title)
{
    kw_cli_print("%s", "");
    kw_cli_print("%s", title);
}

static void print_table(const struct kw_table *table, const json_t *report, size_t most)
{
    json_t *rows = kw_table_rows(table, report);
    size_t count = KW_MIN(json_array_size(rows), most), widths[MOST_COLUMNS] = {0};
    if (count)
        print_heading(table->title);
    for (int prints = 0; count && prints < 2; prints++) {
        lay_out(table->columns, NULL, widths, prints);
        for (size_t i = 0; i < count; i++)
            lay_out(table->columns, json_array_get(rows, i), widths, prints);
    }
    if (count < json_array_size(rows))
        kw_cli_print("  and %zu more", json_array_size(rows) - count);
    json_decref(rows);
}

static const char *text_in(const json_t *object, const char *field, const char *otherwise)
{
    const char *text = json_string_value(kw_field_of(object, field));
    return text ? text : otherwise;
}

static void print_advice(const json_t *offenders)
{
    json_t *given = json_object();
    for (size_t i = 0; i < json_array_size(offenders); i++) {
        const json_t *row = json_array_get(offenders, i);
        if (!i)
            print_heading("Cures");
        if (!json_object_get(given, text_in(row, "advice", "")))
            kw_cli_print("  %s: %s", text_in(row, "cure", ""), text_in(row, "advice", ""));
        json_object_set_new(given, text_in(row, "advice", ""), json_true());
    }
    json_decref(given);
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
            print_heading("Health");
        kw_cli_print("  %s: %s", text_in(warning, "node", "keyweir"),
                     text_in(warning, "problem", ""));
        kw_cli_print("    Fix: %s", text_in(warning, "fix", ""));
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

static json_t *scan(struct kw_cli *cli, struct kw_job_command *words)
{
    kw_job_command_pass(words, cli, "match", "MATCH");
    kw_job_command_pass(words, cli, "items", "ITEMS");
    if (kw_cli_flag(cli, "db") || cli->proxies->db)
        kw_job_command_add(words, "THISDB");
    KW_SCOPED_REPLY(id) = kw_remote_call(cli->proxies, words->argv, words->argc);
    return id ? fetch_report(cli, id->integer) : NULL;
}

static enum kw_exit run(struct kw_cli *cli)
{
    struct kw_job_command words;
    uint64_t most = SIZE_MAX, id = 0;
    if (!kw_cli_number(cli, "top", &kw_counts, 1, INT64_MAX, &most) ||
        !kw_cli_number(cli, "job", &kw_counts, 1, INT64_MAX, &id) ||
        !kw_job_command_start(&words, cli, "SCAN"))
        return KW_EXIT_USAGE;
    const char *match = kw_cli_flag(cli, "match");
    if (match && !*match)
        return kw_cli_misuse(cli, "--match takes a pattern");
    json_t *report = id ? fetch_report(cli, (long long)id) : scan(cli, &words);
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
    json_decref(report);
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
            KW_PACE_FLAG,
            {0}},
    .run = run,
};

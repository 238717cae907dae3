/* A scan's report as one HTML page with charts. */
#include "cli/bigkeys/tables.h"
#include "cli/grid.h"
#include "conf/text.h"

#include <math.h>

enum {
    MOST_BARS = 8,
    BAR_PITCH = 38,
    LONGEST_LABEL = 44
};

static const char head[] =
    "<!DOCTYPE html>\n<html lang=\"en\"><head><meta charset=\"utf-8\">\n"
    "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
    "<title>keyweir: big keys</title><style>\n"
    ":root{color-scheme:light dark;--ink:#1c2430;--dim:#5d6877;--line:#dde2e8;--card:#fff;"
    "--page:#f4f6f8;--bar:#2f6fb5;--later:#e0a040}\n"
    "@media(prefers-color-scheme:dark){:root{--ink:#e4e8ee;--dim:#98a3b3;--line:#323b48;"
    "--card:#1b212b;--page:#12161d;--bar:#5b9be0}}\n"
    "body{margin:0 auto;padding:24px;max-width:1280px;background:var(--page);color:var(--ink);"
    "font:14px/1.5 system-ui,sans-serif}\n"
    "h1{margin:0;font-size:24px}h2{margin:0 0 10px;font-size:16px}p{margin:4px "
    "0;color:var(--dim)}\n"
    "section{margin-top:16px;padding:16px;background:var(--card);border:1px solid var(--line);"
    "border-radius:8px;overflow-x:auto}\n"
    ".charts{display:grid;column-gap:16px;"
    "grid-template-columns:repeat(auto-fit,minmax(min(100%,440px),1fr))}\n"
    "svg text{fill:var(--ink)}rect{fill:var(--bar)}.later{fill:var(--later)}\n"
    "table{width:100%;border-collapse:collapse}th{color:var(--dim);font-weight:600}\n"
    "td,th{padding:5px 10px;border-bottom:1px solid "
    "var(--line);text-align:left;white-space:nowrap}\n"
    "td:first-child{font-family:ui-monospace,monospace;white-space:normal;overflow-wrap:anywhere;"
    "min-width:12em}\n"
    ".n{text-align:right;font-variant-numeric:tabular-nums}li+li{margin-top:8px}\n"
    "</style></head><body>\n<h1>Big keys</h1>\n";

static void add_text(struct kw_buf *out, const char *text)
{
    for (; text && *text; text++) {
        if (strchr("<>&\"'", *text))
            kw_buf_printf(out, "&#%d;", *text);
        else
            kw_buf_add(out, (struct kw_str){text, 1});
    }
}

static void add_field(struct kw_buf *out, const char *before, const json_t *row, const char *field)
{
    kw_buf_add(out, kw_str_of(before));
    add_text(out, json_string_value(kw_field_of(row, field)));
}

struct bar {
    const char *label;
    double bytes, later; /* `later` is a forecast, or 0 */
};

struct chart {
    struct bar bars[MOST_BARS + 1]; /* longest first */
    size_t count;
};

static double reach_of(struct bar bar)
{
    return fmax(bar.bytes, bar.later);
}

static void offer_bar(struct chart *chart, struct bar bar)
{
    size_t at = chart->count;
    for (; at && reach_of(chart->bars[at - 1]) < reach_of(bar); at--)
        chart->bars[at] = chart->bars[at - 1];
    chart->bars[at] = bar;
    chart->count += chart->count < MOST_BARS;
}

static void add_label(struct kw_buf *out, const char *label)
{
    size_t len = kw_text_fitting(kw_str_of(label), LONGEST_LABEL);
    KW_SCOPED_BUF(shown);
    kw_buf_printf(&shown, "%.*s%s", (int)len, label, label[len] ? "\u2026" : "");
    add_text(out, kw_text_of(&shown));
}

static void add_chart(struct kw_buf *out, const char *title, const struct chart *chart)
{
    if (!chart->count)
        return;
    kw_buf_printf(out,
                  "<section><h2>%s</h2><svg role=\"img\" aria-label=\"%s\" width=\"100%%\" "
                  "height=\"%zu\">\n",
                  title, title, chart->count * BAR_PITCH);
    double full = fmax(reach_of(chart->bars[0]), 1);
    for (size_t i = 0; i < chart->count; i++) {
        struct bar bar = chart->bars[i];
        size_t y = i * BAR_PITCH + 14;
        kw_buf_printf(out, "<text y=\"%zu\">", y);
        add_label(out, bar.label);
        kw_buf_printf(out, "</text><text x=\"100%%\" y=\"%zu\" text-anchor=\"end\">", y);
        kw_add_bytes(out, bar.bytes);
        if (bar.later) {
            kw_buf_add(out, KW_STR(" &#8594; "));
            kw_add_bytes(out, bar.later);
        }
        kw_buf_printf(
            out,
            "</text><rect class=\"later\" y=\"%zu\" width=\"%.2f%%\" height=\"10\" rx=\"2\"/>"
            "<rect y=\"%zu\" width=\"%.2f%%\" height=\"10\" rx=\"2\"/>\n",
            y + 6, 100 * bar.later / full, y + 6, fmax(100 * bar.bytes / full, 0.4));
    }
    kw_buf_add(out, KW_STR("</svg></section>\n"));
}

static void add_chart_by(struct kw_buf *out, const json_t *offenders, const char *field)
{
    KW_SCOPED_JSON(sums) = json_object();
    for (size_t i = 0; i < json_array_size(offenders); i++) {
        const json_t *row = json_array_get(offenders, i);
        const char *label = json_string_value(kw_field_of(row, field));
        label = label ? label : "none";
        json_object_set_new(sums, label,
                            json_real(kw_json_number(sums, label) + kw_json_number(row, "bytes")));
    }
    struct chart chart = {0};
    const char *label;
    json_t *sum;
    json_object_foreach (sums, label, sum)
        offer_bar(&chart, (struct bar){label, json_number_value(sum), 0});
    KW_SCOPED_BUF(title);
    kw_buf_printf(&title, "Bytes by %s", field);
    if (chart.count > 1 || !strcmp(field, "pattern"))
        add_chart(out, kw_text_of(&title), &chart);
}

static void add_charts(struct kw_buf *out, const json_t *offenders)
{
    struct chart largest = {0}, growing = {0};
    for (size_t i = 0; i < json_array_size(offenders); i++) {
        const json_t *row = json_array_get(offenders, i);
        struct bar bar = {json_string_value(kw_field_of(row, "key")), kw_json_number(row, "bytes"),
                          0};
        if (bar.label)
            offer_bar(&largest, bar);
        bar.later = json_number_value(kw_field_of(row, "in_30_days.bytes"));
        if (bar.label && bar.later > bar.bytes)
            offer_bar(&growing, bar);
    }
    kw_buf_add(out, KW_STR("<div class=\"charts\">\n"));
    add_chart_by(out, offenders, "pattern");
    add_chart(out, "Largest keys", &largest);
    add_chart_by(out, offenders, "type");
    add_chart_by(out, offenders, "owner");
    add_chart_by(out, offenders, "node");
    add_chart(out, "Now, and in 30 days", &growing);
    kw_buf_add(out, KW_STR("</div>\n"));
}

static void add_row(struct kw_buf *out, const struct kw_table *table, const json_t *row)
{
    kw_buf_add(out, KW_STR("<tr>"));
    for (const struct kw_column *column = table->columns; column->heading; column++) {
        KW_SCOPED_BUF(cell);
        if (row)
            kw_cell_add(&cell, column, row);
        kw_buf_printf(out, "<t%c%s", row ? 'd' : 'h',
                      column->format >= KW_SHOW_COUNT ? " class=\"n\"" : "");
        if (!strcmp(column->field, "cure") && kw_field_of(row, "advice")) {
            add_field(out, " title=\"", row, "advice");
            kw_buf_add(out, KW_STR("\""));
        }
        kw_buf_add(out, KW_STR(">"));
        add_text(out, row ? kw_text_of(&cell) : column->heading);
    }
    kw_buf_add(out, KW_STR("</tr>\n"));
}

static void add_table(struct kw_buf *out, const struct kw_table *table, const json_t *report)
{
    KW_SCOPED_JSON(rows) = kw_table_rows(table, report);
    if (json_array_size(rows)) {
        kw_buf_printf(out, "<section><h2>%s</h2><table>\n", table->title);
        add_row(out, table, NULL);
        for (size_t i = 0; i < json_array_size(rows); i++)
            add_row(out, table, json_array_get(rows, i));
        kw_buf_add(out, KW_STR("</table></section>\n"));
    }
}

static void add_health(struct kw_buf *out, const json_t *warnings)
{
    kw_buf_printf(out, "<section><h2>Health</h2>%s<ul>\n",
                  json_array_size(warnings) ? "" : "<p>Nothing to fix.</p>");
    for (size_t i = 0; i < json_array_size(warnings); i++) {
        const json_t *warning = json_array_get(warnings, i);
        add_field(out, "<li><b>", warning, "node");
        add_field(out, "</b> ", warning, "problem");
        add_field(out, "<p>Fix: ", warning, "fix");
        kw_buf_add(out, KW_STR("</p></li>\n"));
    }
    kw_buf_add(out, KW_STR("</ul></section>\n"));
}

void kw_html_add(struct kw_buf *out, const json_t *report)
{
    kw_buf_add(out, kw_str_of(head));
    add_field(out, "<p>", report, "started");
    kw_buf_add(out, KW_STR(" &#183; "));
    kw_summary_add(out, report);
    kw_buf_add(out, KW_STR("</p>\n"));
    add_charts(out, kw_field_of(report, "offenders"));
    add_health(out, kw_field_of(report, "health"));
    for (const struct kw_table *table = kw_scan_tables; table->title; table++)
        add_table(out, table, report);
    kw_buf_add(out, KW_STR("</body></html>\n"));
}

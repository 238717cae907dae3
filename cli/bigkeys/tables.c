#include "cli/bigkeys/tables.h"

#include "cli/grid.h"

static const struct kw_column pattern_columns[] = {
    {"Pattern", "pattern", KW_SHOW_TEXT},
    {"Keys", "keys", KW_SHOW_COUNT},
    {"Type", "type", KW_SHOW_TEXT},
    {"Elements", "elements", KW_SHOW_COUNT},
    {"Bytes", "bytes", KW_SHOW_BYTES},
    {"Rule", "rule", KW_SHOW_TEXT},
    {"Owner", "owner", KW_SHOW_TEXT},
    {"Cure", "cure", KW_SHOW_TEXT},
    {0},
};

static const struct kw_column offender_columns[] = {
    {"Key", "key", KW_SHOW_TEXT},      {"Db", "db", KW_SHOW_COUNT},
    {"Type", "type", KW_SHOW_TEXT},    {"Elements", "elements", KW_SHOW_COUNT},
    {"Bytes", "bytes", KW_SHOW_BYTES}, {"TTL", "ttl_ms", KW_SHOW_TTL},
    {"Node", "node", KW_SHOW_TEXT},    {"Over", "limit", KW_SHOW_TEXT},
    {"Rule", "rule", KW_SHOW_TEXT},    {"Owner", "owner", KW_SHOW_TEXT},
    {"Cure", "cure", KW_SHOW_TEXT},    {0},
};

static const struct kw_column growth_columns[] = {
    {"Key", "key", KW_SHOW_TEXT},
    {"First seen", "first_seen", KW_SHOW_DATE},
    {"Bytes", "bytes", KW_SHOW_BYTES},
    {"Elements/day", "growth_per_day.elements", KW_SHOW_COUNT},
    {"Bytes/day", "growth_per_day.bytes", KW_SHOW_BYTES},
    {"In 30 days", "in_30_days.bytes", KW_SHOW_BYTES},
    {"Will pass", "passes.limit", KW_SHOW_TEXT},
    {"On", "passes.on", KW_SHOW_DATE},
    {"Owner", "owner", KW_SHOW_TEXT},
    {0},
};

const struct kw_table kw_scan_tables[] = {
    {"Patterns", "patterns", NULL, pattern_columns},
    {"Keys over their limits", "offenders", NULL, offender_columns},
    {"Growth", "offenders", "first_seen", growth_columns},
    {"Keys approaching a limit", "approaching", NULL, growth_columns},
    {0},
};

const json_t *kw_field_of(const json_t *row, const char *field)
{
    for (struct kw_str path = kw_str_of(field); path.len;) {
        struct kw_str name = kw_str_cut(&path, '.');
        row = json_object_getn(row, name.ptr, name.len);
    }
    return row;
}

json_t *kw_table_rows(const struct kw_table *table, const json_t *report)
{
    json_t *rows = json_array(), *all = json_object_get(report, table->list);
    for (size_t i = 0; i < json_array_size(all); i++)
        if (!table->filter || kw_field_of(json_array_get(all, i), table->filter))
            json_array_append(rows, json_array_get(all, i));
    return rows;
}

void kw_cell_add(struct kw_buf *out, const struct kw_column *column, const json_t *row)
{
    const json_t *value = kw_field_of(row, column->field);
    if (json_is_string(value))
        kw_buf_printf(out, column->format == KW_SHOW_DATE ? "%.10s" : "%s",
                      json_string_value(value));
    else if (!json_is_integer(value))
        kw_buf_add(out, KW_STR("-"));
    else if (column->format == KW_SHOW_BYTES)
        kw_add_bytes(out, json_number_value(value));
    else if (column->format == KW_SHOW_TTL)
        kw_add_millis(out, json_number_value(value));
    else
        kw_buf_printf(out, "%lld", json_integer_value(value));
}

void kw_summary_add(struct kw_buf *out, const json_t *report)
{
    json_int_t omitted = json_integer_value(kw_field_of(report, "omitted"));
    json_int_t denied = json_integer_value(kw_field_of(report, "denied"));
    kw_buf_printf(out, "%lld of %lld keys are over their limits. The scan took ",
                  (json_int_t)json_array_size(kw_field_of(report, "offenders")) + omitted,
                  json_integer_value(kw_field_of(report, "scanned")));
    kw_add_millis(out, json_number_value(kw_field_of(report, "elapsed_ms")));
    kw_buf_add(out, KW_STR("."));
    if (omitted)
        kw_buf_printf(out, " The smallest %lld are not listed.", omitted);
    if (denied)
        kw_buf_printf(out, " The login had no right to measure %lld keys.", denied);
}

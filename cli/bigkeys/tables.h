/* A scan's report as tables of text, for a terminal or a page. */
#pragma once

#include "conf/json.h"
#include "protocol/buf.h"

struct kw_column {
    const char *heading, *field; /* a field of "a.b" is b in the object a */
    enum {
        KW_SHOW_TEXT,
        KW_SHOW_DATE,
        KW_SHOW_COUNT, /* this and those after it are numbers */
        KW_SHOW_BYTES,
        KW_SHOW_TTL,
    } format;
};

struct kw_table {
    const char *title, *list;
    const char *filter;              /* a field that a row must have, or NULL */
    const struct kw_column *columns; /* up to one with no heading */
};

/* Up to one with no title. */
extern const struct kw_table kw_scan_tables[];

const json_t *kw_field_of(const json_t *row, const char *field);

/* The rows that the table shows, as a new array. */
json_t *kw_table_rows(const struct kw_table *table, const json_t *report);

void kw_cell_add(struct kw_buf *out, const struct kw_column *column, const json_t *row);
void kw_summary_add(struct kw_buf *out, const json_t *report);

/* One page, which refers to nothing outside itself. */
void kw_html_add(struct kw_buf *out, const json_t *report);

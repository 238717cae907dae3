/* The tables of `top`, as lines of text. */
#pragma once

#include "conf/json.h"
#include "protocol/buf.h"

enum {
    KW_PANES = 5,
    KW_MOST_COLUMNS = 10,
    KW_TRAIL_POINTS = 12
};

/* One table, laid out. Set `kind`, and if wanted the order, before kw_pane_fill. */
struct kw_pane {
    unsigned kind;    /* below KW_PANES */
    unsigned sorting; /* steps to the right of the usual column */
    bool reversed;

    json_t *rows;                   /* borrowed from the fleet, and sorted there */
    size_t widths[KW_MOST_COLUMNS]; /* 0 for a column that is left out */
};

/* A row's `trail`, if it has one, is drawn as a sparkline. */
void kw_pane_fill(struct kw_pane *pane, json_t *fleet, size_t width);

const char *kw_pane_title(const struct kw_pane *pane);

/* With no row, adds the headings. */
void kw_pane_add_line(struct kw_buf *out, const struct kw_pane *pane, const json_t *row);

/* The rates and totals, in one line. */
void kw_view_add_summary(struct kw_buf *out, const json_t *fleet);

/* Who sends a row's commands, and whose rule it has. */
void kw_view_add_source(struct kw_buf *out, const json_t *row);

/* What `top` shows: its tables as lines of text, and the screen that draws them. */
#pragma once

#include "cli/top/poller.h"
#include "protocol/buf.h"

enum {
    KW_PANES = 5,
    KW_MOST_COLUMNS = 10,
    KW_TRAIL_POINTS = 12
};

/* One table, laid out. Zero it, and set the order if wanted, before kw_panes_fill. */
struct kw_pane {
    unsigned sorting; /* steps to the right of the usual column */
    bool reversed;

    const struct kw_pane_kind *kind;
    const char *title;
    json_t *rows;                   /* borrowed from the fleet, and sorted there */
    size_t widths[KW_MOST_COLUMNS]; /* 0 for a column that is left out */
};

/* A row's `trail`, if it has one, is drawn as a sparkline. */
void kw_panes_fill(struct kw_pane panes[KW_PANES], json_t *fleet, size_t width);

/* With no row, adds the headings. */
void kw_pane_add_line(struct kw_buf *out, const struct kw_pane *pane, const json_t *row);

/* The rates and totals, in one line. */
void kw_view_add_summary(struct kw_buf *out, const json_t *fleet);

/* Who sends a row's commands, and whose rule it has. */
void kw_view_add_source(struct kw_buf *out, const json_t *row);

/* Draws and reads keys until the user quits. Returns false if the terminal cannot be used. */
bool kw_screen_run(struct kw_poller *pollers, size_t count);

/* INFO and EXPLAIN: `name:value` lines that the features add one after another. */
#pragma once

#include "protocol/buf.h"

struct kw_client;
struct kw_worker;

struct kw_report {
    struct kw_worker *worker;
    struct kw_client *client; /* who asked, for EXPLAIN's db and login */
    struct kw_str key;        /* for EXPLAIN */
    const uint64_t *metrics;  /* for INFO: summed over the workers */
    struct kw_buf text;
};

/* Adds lines to report->text, now or after a broadcast or a reply, and then calls kw_report_next on
 * report->worker. Arbitrary bytes go through kw_buf_add_escaped. */
typedef void kw_report_fn(struct kw_report *report);

/* The heading, and the metrics that name this section, are written before `write` is called. */
struct kw_section {
    const char *name, *heading; /* "hotkeys", "Hotkeys" */
    kw_report_fn *write;        /* may be NULL */
};

/* Adds one line, and its CRLF. */
KW_PRINTF(2) void kw_report_line(struct kw_report *report, const char *format, ...);

void kw_report_next(struct kw_report *report);

/* The text is borrowed, and has a NULL ptr if memory ran out. */
typedef void kw_report_done_fn(void *context, struct kw_str text);

/* Writes the named sections, or all if there are no names. Names and keys must outlive it. */
void kw_report_info(struct kw_worker *worker, const struct kw_str *names, size_t count,
                    kw_report_done_fn *done, void *context);
void kw_report_explain(struct kw_client *client, struct kw_str key, kw_report_done_fn *done,
                       void *context);

/* What the proxy tells operators, as a tree of named, typed fields. A feature states each figure
 * once. render.h writes a report as RESP or INFO, and proxy/app/http as JSON or for Prometheus. */
#pragma once

#include "policy/rules/arena.h"
#include "protocol/buf.h"

struct kw_client;
struct kw_worker;

enum kw_field_type {
    KW_FIELD_ROW,  /* of named fields */
    KW_FIELD_LIST, /* of unnamed ones */
    KW_FIELD_COUNT,
    KW_FIELD_INTEGER,
    KW_FIELD_NUMBER, /* a fraction: to three places in RESP, and to two elsewhere */
    KW_FIELD_TEXT,   /* the proxy's own words, which need no escaping */
    KW_FIELD_PROSE,  /* a path or a sentence that quotes a file; its commas become semicolons */
    KW_FIELD_BYTES,  /* anything, such as a client's name; nil if `ptr` is NULL */
    KW_FIELD_KEY,    /* bytes that name a key in Redis */
    KW_FIELD_HEADING /* starts a section of INFO */
};

struct kw_field {
    const char *name; /* static */
    enum kw_field_type type;
    uint64_t count;
    int64_t integer;
    double number;
    struct kw_str text;                   /* followed by a NUL */
    const struct kw_histogram *histogram; /* behind a row of percentiles */
    struct kw_field *parent, *next, *first, *last;
    size_t length; /* of a row or list */
};

/* A zeroed one is empty. Once memory has run out nothing more is added, and rendering it fails. */
struct kw_report {
    struct kw_field top;   /* a row */
    struct kw_field *open; /* takes the next field; NULL for `top` */
    struct kw_arena arena;

    struct kw_worker *worker; /* that collects it */
    struct kw_client *client; /* who asked for EXPLAIN */
    struct kw_str key;        /* to explain */
};

void kw_report_free(struct kw_report *report);
#define KW_SCOPED_REPORT(name) __attribute__((cleanup(kw_report_free))) struct kw_report name = {0}

/* Each adds a field to the open row or list, with a copy of its text. */
void kw_report_add(struct kw_report *report, struct kw_field field);
void kw_report_count(struct kw_report *report, const char *name, uint64_t count);
void kw_report_number(struct kw_report *report, const char *name, double number);
void kw_report_text(struct kw_report *report, const char *name, const char *text);
KW_PRINTF(3)
void kw_report_textf(struct kw_report *report, const char *name, const char *format, ...);
void kw_report_prose(struct kw_report *report, const char *name, struct kw_str text);
void kw_report_bytes(struct kw_report *report, const char *name, struct kw_str bytes);
void kw_report_key(struct kw_report *report, struct kw_str key);

/* These take the fields that follow, until they are closed. */
void kw_report_row(struct kw_report *report, const char *name);
void kw_report_list(struct kw_report *report, const char *name);
void kw_report_close(struct kw_report *report);

/* For a briefer view of something: adds the named fields of `from`, in that order. A name that it
 * lacks is sought in the first row of each of its lists, and is otherwise empty text. */
void kw_report_pick(struct kw_report *report, const struct kw_report *from,
                    const char *const *names);
#define KW_REPORT_PICK(report, from, ...) \
    kw_report_pick(report, from, (const char *const[]){__VA_ARGS__, NULL})

#define KW_EACH_FIELD(field, of) \
    for (const struct kw_field *field = (of)->first; field; field = field->next)

/* Looks in the row, and then in the rows within it. A field that is absent reads as empty text and
 * zeroes, with no name. */
const struct kw_field *kw_field_find(const struct kw_field *row, const char *name);

/* Collecting INFO and EXPLAIN from the features. */

/* The heading, and the metrics that name this section, are added before `write` is called. */
struct kw_section {
    const char *name, *heading;                                        /* "hotkeys", "Hotkeys" */
    void (*write)(struct kw_report *report, struct kw_worker *worker); /* may be NULL */
    enum {
        KW_ON_ASKING_WORKER,
        KW_ON_CONTROL_WORKER,
        KW_ON_EVERY_WORKER /* in turn, and the control worker last */
    } where;
};

/* For a section to add up what each worker knows: the same bytes at every call, zeroed at first.
 * They last as long as the report. NULL if memory has run out. */
void *kw_report_totals(struct kw_report *report, size_t size);

/* Adds fields about report->key, now or after asking Redis, and then calls kw_report_next. */
typedef void kw_report_fn(struct kw_report *report);
void kw_report_next(struct kw_report *report);

/* The report is freed afterwards. */
typedef void kw_report_done_fn(void *context, struct kw_report *report);

/* Collects the named sections, or all if there are no names. Names and keys must outlive it. */
void kw_report_info(struct kw_worker *worker, const struct kw_str *names, size_t count,
                    kw_report_done_fn *done, void *context);
void kw_report_explain(struct kw_client *client, struct kw_str key, kw_report_done_fn *done,
                       void *context);

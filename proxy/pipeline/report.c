#include "proxy/pipeline/report.h"

#include "proxy/conn/clients/client.h"
#include "proxy/pipeline/feature.h"

struct writing {
    struct kw_report report;
    struct kw_broadcast broadcast;
    const struct kw_feature *const *feature;
    const struct kw_section *section; /* the next one of that feature's */
    const struct kw_str *names;
    size_t name_count;
    kw_report_done_fn *done;
    void *context;
    uint64_t metrics[KW_METRIC_COUNT];
};

void kw_report_line(struct kw_report *report, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    kw_buf_vprintf(&report->text, format, arguments);
    va_end(arguments);
    kw_buf_add(&report->text, KW_STR("\r\n"));
}

static bool is_wanted(const struct writing *writing, const struct kw_section *section)
{
    for (size_t i = 0; i < writing->name_count; i++) {
        struct kw_str name = writing->names[i];
        if (kw_str_is(name, section->name) || kw_str_is(name, "all") ||
            kw_str_is(name, "everything") || kw_str_is(name, "default"))
            return true;
    }
    return !writing->name_count;
}

static void open_section(struct kw_report *report, const struct kw_section *section)
{
    kw_report_line(report, "%s# %s", kw_buf_len(&report->text) ? "\r\n" : "", section->heading);
    for (size_t i = 0; i < KW_METRIC_COUNT; i++)
        if (!strcmp(kw_metrics[i].section, section->name))
            kw_report_line(report, "%s:%llu", kw_metrics[i].name,
                           (unsigned long long)report->metrics[i]);
}

static kw_report_fn *next_section(struct writing *writing)
{
    for (; *writing->feature; writing->feature++, writing->section = NULL) {
        if (!writing->section)
            writing->section = (*writing->feature)->sections;
        while (writing->section && writing->section->name) {
            const struct kw_section *section = writing->section++;
            if (!is_wanted(writing, section))
                continue;
            open_section(&writing->report, section);
            if (section->write)
                return section->write;
        }
    }
    return NULL;
}

static kw_report_fn *next_explanation(struct writing *writing)
{
    kw_report_fn *explain = NULL;
    while (*writing->feature && !explain)
        explain = (*writing->feature++)->explain;
    return explain;
}

void kw_report_next(struct kw_report *report)
{
    struct writing *writing = KW_CONTAINER(report, struct writing, report);
    kw_report_fn *write = report->metrics ? next_section(writing) : next_explanation(writing);
    if (write) {
        write(report);
        return;
    }
    writing->done(writing->context,
                  report->text.failed ? (struct kw_str){0} : kw_buf_str(&report->text));
    kw_buf_free(&report->text);
    free(writing);
}

static void add_metrics(struct kw_broadcast *broadcast, struct kw_worker *worker)
{
    struct writing *writing = KW_CONTAINER(broadcast, struct writing, broadcast);
    for (size_t i = 0; i < KW_METRIC_COUNT; i++)
        writing->metrics[i] += worker->metrics[i];
}

static void start_writing(struct kw_broadcast *broadcast)
{
    kw_report_next(&KW_CONTAINER(broadcast, struct writing, broadcast)->report);
}

static struct writing *new_writing(struct kw_worker *worker, kw_report_done_fn *done, void *context)
{
    struct writing *writing = malloc(sizeof *writing);
    if (writing)
        *writing = (struct writing){
            .report.worker = worker, .feature = kw_features, .done = done, .context = context};
    else
        done(context, (struct kw_str){0});
    return writing;
}

void kw_report_info(struct kw_worker *worker, const struct kw_str *names, size_t count,
                    kw_report_done_fn *done, void *context)
{
    struct writing *writing = new_writing(worker, done, context);
    if (!writing)
        return;
    writing->report.metrics = writing->metrics;
    writing->names = names;
    writing->name_count = count;
    writing->broadcast = (struct kw_broadcast){.visit = add_metrics, .done = start_writing};
    kw_broadcast_start(&writing->broadcast, worker);
}

void kw_report_explain(struct kw_client *client, struct kw_str key, kw_report_done_fn *done,
                       void *context)
{
    struct writing *writing = new_writing(client->worker, done, context);
    if (!writing)
        return;
    writing->report.client = client;
    writing->report.key = key;
    kw_report_next(&writing->report);
}

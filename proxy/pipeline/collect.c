/* Collects INFO and EXPLAIN, by asking each feature in turn for its part of a report. */
#include "proxy/conn/clients/client.h"
#include "proxy/pipeline/feature.h"
#include "proxy/runtime/server.h"

#include <assert.h>

struct collection {
    struct kw_report report;
    const struct kw_feature *const *feature;
    kw_report_done_fn *done;
    void *context;

    /* For INFO. */
    const struct kw_str *names;
    size_t name_count;
    uint64_t metrics[KW_METRIC_COUNT];
    const struct kw_section *section; /* the one in hand; NULL before a feature's first */
    void *totals;
    struct kw_broadcast broadcast;
};

static struct collection *new_collection(struct kw_worker *worker, kw_report_done_fn *done,
                                         void *context)
{
    struct collection *collection = malloc(sizeof *collection);
    if (collection)
        *collection =
            (struct collection){{.worker = worker}, kw_features, done, .context = context};
    else
        done(context, &(struct kw_report){.arena.failed = true});
    return collection;
}

static void finish(struct collection *collection)
{
    assert(!collection->report.open || collection->report.arena.failed);
    collection->done(collection->context, &collection->report);
    kw_report_free(&collection->report);
    free(collection);
}

static bool is_wanted(const struct collection *collection, const struct kw_section *section)
{
    for (size_t i = 0; i < collection->name_count; i++) {
        struct kw_str name = collection->names[i];
        if (kw_str_is(name, section->name) || kw_str_is(name, "all") ||
            kw_str_is(name, "everything") || kw_str_is(name, "default"))
            return true;
    }
    return !collection->name_count;
}

static const struct kw_section *next_section(struct collection *collection)
{
    for (; *collection->feature; collection->feature++, collection->section = NULL) {
        const struct kw_section *section = collection->section;
        for (section = section ? section + 1 : (*collection->feature)->sections;
             section && section->name; section++)
            if (is_wanted(collection, section))
                return collection->section = section;
    }
    return NULL;
}

static void write_section(struct kw_broadcast *broadcast, struct kw_worker *worker)
{
    struct collection *collection = KW_CONTAINER(broadcast, struct collection, broadcast);
    if (collection->section->write)
        collection->section->write(&collection->report, worker);
}

/* Leaves off at a section for other workers, whose broadcast ends by calling it again. */
static void write_sections(struct kw_broadcast *broadcast)
{
    struct collection *collection = KW_CONTAINER(broadcast, struct collection, broadcast);
    struct kw_report *report = &collection->report;
    for (const struct kw_section *section; (section = next_section(collection));) {
        kw_report_add(report, (struct kw_field){section->heading, .type = KW_FIELD_HEADING});
        for (size_t i = 0; i < KW_METRIC_COUNT; i++)
            if (!strcmp(kw_metrics[i].section, section->name))
                kw_report_count(report, kw_metrics[i].name, collection->metrics[i]);
        collection->totals = NULL;
        *broadcast = (struct kw_broadcast){.visit = write_section, .done = write_sections};
        if (section->where == KW_ON_EVERY_WORKER)
            return kw_broadcast_start(broadcast, report->worker);
        if (section->where == KW_ON_CONTROL_WORKER)
            return kw_broadcast_from(broadcast, report->worker, report->worker->server->threads);
        write_section(broadcast, report->worker);
    }
    finish(collection);
}

void *kw_report_totals(struct kw_report *report, size_t size)
{
    struct collection *collection = KW_CONTAINER(report, struct collection, report);
    if (!collection->totals)
        collection->totals = kw_arena_alloc(&report->arena, size);
    return collection->totals;
}

static void add_metrics(struct kw_broadcast *broadcast, struct kw_worker *worker)
{
    struct collection *collection = KW_CONTAINER(broadcast, struct collection, broadcast);
    for (size_t i = 0; i < KW_METRIC_COUNT; i++)
        collection->metrics[i] += worker->metrics[i];
}

void kw_report_info(struct kw_worker *worker, const struct kw_str *names, size_t count,
                    kw_report_done_fn *done, void *context)
{
    struct collection *collection = new_collection(worker, done, context);
    if (!collection)
        return;
    collection->names = names;
    collection->name_count = count;
    collection->broadcast = (struct kw_broadcast){.visit = add_metrics, .done = write_sections};
    kw_broadcast_start(&collection->broadcast, worker);
}

void kw_report_next(struct kw_report *report)
{
    struct collection *collection = KW_CONTAINER(report, struct collection, report);
    while (*collection->feature) {
        kw_report_fn *explain = (*collection->feature++)->explain;
        if (explain)
            return explain(report);
    }
    finish(collection);
}

void kw_report_explain(struct kw_client *client, struct kw_str key, kw_report_done_fn *done,
                       void *context)
{
    struct collection *collection = new_collection(client->worker, done, context);
    if (!collection)
        return;
    collection->report.client = client;
    collection->report.key = key;
    kw_report_next(&collection->report);
}

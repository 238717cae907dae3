/* Keeps the points of the status page's charts. */
#include "proxy/app/http/pages.h"

/* A field of the report, a field of that, or the sum of one over a list. */
static const struct {
    const char *name, *field, *part;
} series[] = {
    {"commands", "commands_per_second", NULL},
    {"refused", "refused_per_second", NULL},
    {"observed", "observed_per_second", NULL},
    {"p50", "recent_latency_usec", "p50"},
    {"p99", "recent_latency_usec", "p99"},
    {"memory", "keyweir_memory_rss", NULL},
    {"cache", "cache_bytes", NULL},
    {"hot_keys", "hot_keys", NULL},
    {"hot_commands", "hotkey", "qps"},
    {"jobs", "jobs_running", NULL},
    {"clients", "connected_clients", NULL},
    {"blocked", "blocked_clients", NULL},
};

_Static_assert(KW_COUNT(series) == KW_HISTORY_SERIES, "one column for each series");

static uint64_t value_of(const struct kw_field *field, const char *part)
{
    uint64_t sum = (part ? kw_field_find(field, part) : field)->count;
    KW_EACH_FIELD (row, field)
        sum += kw_field_find(row, part)->count;
    return sum;
}

void kw_charts_add(struct kw_charts *charts, const struct kw_report *report)
{
    uint64_t *point = charts->points[charts->count++ % KW_HISTORY_POINTS];
    for (size_t i = 0; i < KW_COUNT(series); i++)
        point[i] = value_of(kw_field_find(&report->top, series[i].field), series[i].part);
}

json_t *kw_charts_json(const struct kw_charts *charts)
{
    json_t *all = json_object();
    uint64_t first = charts->count - KW_MIN(charts->count, (uint64_t)KW_HISTORY_POINTS);
    for (size_t i = 0; i < KW_COUNT(series); i++) {
        json_t *values = json_array();
        for (uint64_t at = first; at < charts->count; at++)
            json_array_append_new(
                values, json_integer((json_int_t)charts->points[at % KW_HISTORY_POINTS][i]));
        json_object_set_new(all, series[i].name, values);
    }
    return all;
}

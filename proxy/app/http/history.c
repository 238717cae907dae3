#include "proxy/app/http/history.h"

/* A field of the status, a field of that, or the sum of one over a list. */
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

static double value_of(const json_t *field, const char *part)
{
    double sum = part ? kw_json_number(field, part) : json_number_value(field);
    for (size_t i = 0; i < json_array_size(field); i++)
        sum += kw_json_number(json_array_get(field, i), part);
    return sum;
}

void kw_recent_past_add(struct kw_recent_past *past, const json_t *status)
{
    uint64_t *point = past->points[past->count++ % KW_HISTORY_POINTS];
    for (size_t i = 0; i < KW_COUNT(series); i++)
        point[i] = (uint64_t)value_of(json_object_get(status, series[i].field), series[i].part);
}

json_t *kw_recent_past_json(const struct kw_recent_past *past)
{
    json_t *all = json_object();
    uint64_t first = past->count - KW_MIN(past->count, (uint64_t)KW_HISTORY_POINTS);
    for (size_t i = 0; i < KW_COUNT(series); i++) {
        json_t *values = json_array();
        for (uint64_t at = first; at < past->count; at++)
            json_array_append_new(
                values, json_integer((json_int_t)past->points[at % KW_HISTORY_POINTS][i]));
        json_object_set_new(all, series[i].name, values);
    }
    return all;
}

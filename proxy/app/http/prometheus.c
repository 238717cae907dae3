#include "proxy/app/http/prometheus.h"

#include "conf/text.h"

#include <inttypes.h>

enum {
    MOST_LABELS = 4
};

/* What INFO tells besides the table of metrics. */
static const struct reading {
    const char *name, *help;
    const char *list;                /* a series for each of its rows; NULL for one series */
    const char *field;               /* NULL for the value 1 */
    const char *one_if;              /* the text of that field that means 1 */
    const char *labels[MOST_LABELS]; /* fields */
} readings[] = {
    {"info", "Always 1; the labels tell the version and the policy in force",
     .labels = {"keyweir_version", "policy_hash", "policy_mode", "backend_mode"}},
    {"ready", "Whether /readyz succeeds", .field = "ready"},
    {"uptime_seconds", "Time since the proxy started", .field = "keyweir_uptime_in_seconds"},
    {"memory_rss_bytes", "Resident memory of the proxy", .field = "keyweir_memory_rss"},
    {"threads", "Worker threads", .field = "threads"},
    {"last_reload_successful", "Whether the policy files were valid when last read",
     .field = "last_reload_status", .one_if = "ok"},
    {"overrides", "Overrides in force", .field = "overrides"},
    {"hot_keys", "Keys that are hot now", .field = "hot_keys"},
    {"hot_keys_flagged_total", "Times that a key became hot", .field = "keys_flagged"},
    {"big_keys", "Keys on the list of big keys", .field = "bigkeys"},
    {"node_up", "Whether a Redis node can be reached", "node", "state", "up", {"address", "role"}},
    {"rule_refused_total", "Commands refused under a rule", "rule", "refused",
     .labels = {"rule", "owner"}},
    {"rule_observed_total", "Commands past an observed limit of a rule", "rule", "observed",
     .labels = {"rule", "owner"}},
};

static void add_heading(struct kw_buf *out, const char *name, const char *type, const char *help)
{
    kw_buf_printf(out, "# HELP keyweir_%s %s\n# TYPE keyweir_%s %s\n", name, help, name, type);
}

static void add_labels(struct kw_buf *out, const char *const labels[MOST_LABELS], const json_t *row)
{
    for (size_t i = 0; i < MOST_LABELS && labels[i]; i++) {
        struct kw_str name = kw_str_of(labels[i]);
        kw_text_take_prefix(&name, "keyweir_");
        kw_buf_printf(out, "%c%s=\"", i ? ',' : '{', name.ptr);
        for (const char *at = kw_json_text(row, labels[i]); *at; at++)
            kw_buf_printf(out, "%s%c", strchr("\"\\", *at) ? "\\" : "", *at);
        kw_buf_add(out, KW_STR("\""));
    }
    kw_buf_printf(out, "%s", labels[0] ? "}" : "");
}

static void add_series(struct kw_buf *out, const struct reading *reading, const json_t *row)
{
    json_int_t value = 1;
    if (reading->one_if)
        value = !strcmp(kw_json_text(row, reading->field), reading->one_if);
    else if (reading->field)
        value = json_integer_value(json_object_get(row, reading->field));
    kw_buf_printf(out, "keyweir_%s", reading->name);
    add_labels(out, reading->labels, row);
    kw_buf_printf(out, " %" JSON_INTEGER_FORMAT "\n", value);
}

static void add_reading(struct kw_buf *out, const struct reading *reading, const json_t *status)
{
    struct kw_str name = kw_str_of(reading->name);
    add_heading(out, reading->name, kw_text_take_suffix(&name, "_total") ? "counter" : "gauge",
                reading->help);
    const json_t *rows = reading->list ? json_object_get(status, reading->list) : NULL;
    for (size_t i = 0; i < json_array_size(rows); i++)
        add_series(out, reading, json_array_get(rows, i));
    if (!reading->list)
        add_series(out, reading, status);
}

/* Hot keys are listed hottest first, so the first of a rule is the one to tell of. */
static void add_hottest(struct kw_buf *out, const json_t *keys)
{
    static const struct reading hottest = {
        "rule_hottest_key_qps", "Commands a second for the hottest key of a rule, while it has one",
        .field = "qps", .labels = {"rule", "owner", "kind"}};
    KW_SCOPED_JSON(told) = json_object();
    add_heading(out, hottest.name, "gauge", hottest.help);
    for (size_t i = 0; i < json_array_size(keys); i++) {
        const json_t *key = json_array_get(keys, i);
        if (!json_object_get(told, kw_json_text(key, "rule")))
            add_series(out, &hottest, key);
        json_object_set_new(told, kw_json_text(key, "rule"), json_true());
    }
}

void kw_prometheus_add_status(struct kw_buf *out, const json_t *status)
{
    for (size_t i = 0; i < KW_COUNT(readings); i++)
        add_reading(out, &readings[i], status);
    add_hottest(out, json_object_get(status, "hotkey"));
    for (const struct kw_metric_info *metric = kw_metrics; metric < kw_metrics + KW_METRIC_COUNT;
         metric++) {
        KW_SCOPED_BUF(name);
        kw_buf_printf(&name, "%s%s", metric->name, metric->kind == KW_COUNTER ? "_total" : "");
        add_reading(out, &(struct reading){kw_text_of(&name), metric->help, .field = metric->name},
                    status);
    }
}

struct scale {
    uint64_t least, factor, most; /* the bounds of the buckets */
    double unit;
};

static void add_histogram(struct kw_buf *out, const char *name, const char *help,
                          const struct kw_histogram *histogram, struct scale scale)
{
    add_heading(out, name, "histogram", help);
    for (uint64_t bound = scale.least; bound <= scale.most; bound *= scale.factor)
        kw_buf_printf(out, "keyweir_%s_bucket{le=\"%.12g\"} %" PRIu64 "\n", name,
                      (double)bound * scale.unit, kw_histogram_up_to(histogram, bound));
    kw_buf_printf(out, "keyweir_%s_bucket{le=\"+Inf\"} %" PRIu64 "\n", name, histogram->count);
    kw_buf_printf(out, "keyweir_%s_sum %.15g\n", name, (double)histogram->sum * scale.unit);
    kw_buf_printf(out, "keyweir_%s_count %" PRIu64 "\n", name, histogram->count);
}

void kw_prometheus_add_timings(struct kw_buf *out, const struct kw_timings *timings)
{
    static const struct scale seconds = {32, 2, 1 << 24, 1e-6}, bytes = {16, 4, 1 << 28, 1};
    add_histogram(out, "command_duration_seconds",
                  "Time from a command's dispatch to its reply, estimated from samples",
                  &timings->latency, seconds);
    add_histogram(out, "request_size_bytes", "Size of commands, estimated from samples",
                  &timings->request_bytes, bytes);
    add_histogram(out, "reply_size_bytes", "Size of replies, estimated from samples",
                  &timings->reply_bytes, bytes);
}

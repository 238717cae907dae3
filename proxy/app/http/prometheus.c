/* Which fields of a report become which series. */
#include "proxy/app/http/pages.h"

#include "conf/text.h"
#include "policy/traffic/histogram.h"
#include "proxy/runtime/metrics.h"

#include <inttypes.h>

enum {
    MOST_LABELS = 4
};

/* The series besides those in the table of metrics. */
static const struct metric_family {
    const char *name, *help;
    const char *list;                /* a series for each of its rows; NULL for one series */
    const char *field;               /* NULL for the value 1 */
    const char *one_if;              /* the text of that field that means 1 */
    const char *labels[MOST_LABELS]; /* fields */
    const char *first_of_each;       /* of rows that agree in this field, only the first counts */
} families[] = {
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
    {"node_up", "Whether a Redis node can be reached", "node", "state", "up",
     .labels = {"address", "role"}},
    {"rule_refused_total", "Commands refused under a rule", "rule", "refused",
     .labels = {"rule", "owner"}},
    {"rule_observed_total", "Commands past an observed limit of a rule", "rule", "observed",
     .labels = {"rule", "owner"}},
    {"rule_hottest_key_qps", "Commands a second for the hottest key of a rule, while it has one",
     "hotkey", "qps", .labels = {"rule", "owner", "kind"}, .first_of_each = "rule"},
};

static void add_heading(struct kw_buf *out, const char *name, const char *type, const char *help)
{
    kw_buf_printf(out, "# HELP keyweir_%s %s\n# TYPE keyweir_%s %s\n", name, help, name, type);
}

static void add_label(struct kw_buf *out, const struct kw_field *row, const char *field)
{
    struct kw_str name = kw_str_of(field);
    KW_SCOPED_BUF(value);
    kw_text_take_prefix(&name, "keyweir_");
    kw_text_add_printable(&value, kw_field_find(row, field)->text);
    kw_buf_printf(out, "%s=\"", name.ptr);
    for (const char *at = kw_text_of(&value); *at; at++)
        kw_buf_printf(out, "%s%c", strchr("\"\\", *at) ? "\\" : "", *at);
    kw_buf_add(out, KW_STR("\""));
    out->failed |= value.failed;
}

static void add_series(struct kw_buf *out, const struct metric_family *family,
                       const struct kw_field *row)
{
    uint64_t value = 1;
    if (family->one_if)
        value = kw_str_is(kw_field_find(row, family->field)->text, family->one_if);
    else if (family->field)
        value = kw_field_find(row, family->field)->count;
    kw_buf_printf(out, "keyweir_%s", family->name);
    for (size_t i = 0; i < MOST_LABELS && family->labels[i]; i++) {
        kw_buf_add(out, i ? KW_STR(",") : KW_STR("{"));
        add_label(out, row, family->labels[i]);
    }
    kw_buf_printf(out, "%s %" PRIu64 "\n", family->labels[0] ? "}" : "", value);
}

static bool is_first_with(const struct kw_field *row, const char *name)
{
    const struct kw_field *first = row->parent->first;
    while (!kw_str_equal(kw_field_find(first, name)->text, kw_field_find(row, name)->text))
        first = first->next;
    return first == row;
}

static void add_family(struct kw_buf *out, const struct metric_family *family,
                       const struct kw_field *top)
{
    struct kw_str name = kw_str_of(family->name);
    add_heading(out, family->name, kw_text_take_suffix(&name, "_total") ? "counter" : "gauge",
                family->help);
    if (!family->list)
        return add_series(out, family, top);
    KW_EACH_FIELD (row, kw_field_find(top, family->list))
        if (!family->first_of_each || is_first_with(row, family->first_of_each))
            add_series(out, family, row);
}

static const struct histogram_family {
    const char *name, *help, *field;
    uint64_t least, factor, most; /* the bounds of the buckets */
    double unit;
} histograms[] = {
    {"command_duration_seconds",
     "Time from a command's dispatch to its reply, estimated from samples", "latency_usec", 32, 2,
     1 << 24, 1e-6},
    {"request_size_bytes", "Size of commands, estimated from samples", "request_bytes", 16, 4,
     1 << 28, 1},
    {"reply_size_bytes", "Size of replies, estimated from samples", "reply_bytes", 16, 4, 1 << 28,
     1},
};

static void add_histogram(struct kw_buf *out, const struct histogram_family *family,
                          const struct kw_field *top)
{
    const struct kw_histogram *histogram = kw_field_find(top, family->field)->histogram;
    const char *name = family->name;
    if (!histogram)
        return;
    add_heading(out, name, "histogram", family->help);
    for (uint64_t bound = family->least; bound <= family->most; bound *= family->factor)
        kw_buf_printf(out, "keyweir_%s_bucket{le=\"%.12g\"} %" PRIu64 "\n", name,
                      (double)bound * family->unit, kw_histogram_up_to(histogram, bound));
    kw_buf_printf(out, "keyweir_%s_bucket{le=\"+Inf\"} %" PRIu64 "\n", name, histogram->count);
    kw_buf_printf(out, "keyweir_%s_sum %.15g\n", name, (double)histogram->sum * family->unit);
    kw_buf_printf(out, "keyweir_%s_count %" PRIu64 "\n", name, histogram->count);
}

void kw_render_prometheus(struct kw_buf *out, const struct kw_report *report)
{
    for (size_t i = 0; i < KW_COUNT(families); i++)
        add_family(out, &families[i], &report->top);
    for (const struct kw_metric_info *metric = kw_metrics; metric < kw_metrics + KW_METRIC_COUNT;
         metric++) {
        KW_SCOPED_BUF(name);
        kw_buf_printf(&name, "%s%s", metric->name, metric->kind == KW_COUNTER ? "_total" : "");
        add_family(out,
                   &(struct metric_family){kw_text_of(&name), metric->help, .field = metric->name},
                   &report->top);
        out->failed |= name.failed;
    }
    for (size_t i = 0; i < KW_COUNT(histograms); i++)
        add_histogram(out, &histograms[i], &report->top);
    out->failed |= report->arena.failed;
}

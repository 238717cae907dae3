/* INFO's traffic section and KEYWEIR TRAFFIC, which add up what every worker has seen. */
#include "proxy/features/stats/state.h"

#include "protocol/write.h"
#include "proxy/pipeline/render.h"

static void add_percentiles(struct kw_report *report, const char *name,
                            const struct kw_histogram *histogram)
{
    kw_report_add(report, (struct kw_field){name, KW_FIELD_ROW, .histogram = histogram});
    kw_report_count(report, "p50", kw_histogram_quantile(histogram, 0.5));
    kw_report_count(report, "p99", kw_histogram_quantile(histogram, 0.99));
    kw_report_count(report, "p99.9", kw_histogram_quantile(histogram, 0.999));
    kw_report_count(report, "max", histogram->largest);
    kw_report_close(report);
}

void kw_traffic_info(struct kw_report *report, struct kw_worker *worker)
{
    struct kw_timings *all = kw_report_totals(report, sizeof *all);
    const struct kw_timings *own = &worker->stats->timings;
    if (!all)
        return;
    kw_histogram_merge(&all->latency, &own->latency);
    kw_histogram_merge(&all->recent, &own->recent);
    kw_histogram_merge(&all->recent, &worker->stats->less_recent);
    kw_histogram_merge(&all->request_bytes, &own->request_bytes);
    kw_histogram_merge(&all->reply_bytes, &own->reply_bytes);
    if (!worker->control)
        return;
    add_percentiles(report, "latency_usec", &all->latency);
    add_percentiles(report, "recent_latency_usec", &all->recent);
    add_percentiles(report, "request_bytes", &all->request_bytes);
    add_percentiles(report, "reply_bytes", &all->reply_bytes);
    kw_breaches_write_rules(report, worker->config->policy);
}

struct traffic_sum {
    struct kw_broadcast broadcast;
    struct kw_admin_request *request;
    struct kw_traffic traffic;
    uint64_t since_ms;
    bool resets, failed;
};

static void add_traffic(struct kw_broadcast *broadcast, struct kw_worker *worker)
{
    struct traffic_sum *sum = KW_CONTAINER(broadcast, struct traffic_sum, broadcast);
    struct kw_stats *stats = worker->stats;
    if (sum->resets) {
        kw_traffic_clear(&stats->traffic);
        stats->traffic_since_ms = kw_now_ms(worker);
    }
    sum->since_ms = stats->traffic_since_ms;
    for (const struct kw_traffic_row *row = stats->traffic.rows; row; row = row->hh.next)
        sum->failed |= !kw_traffic_add(&sum->traffic, row->pattern, row->example, &row->figures);
    kw_traffic_tidy(&sum->traffic);
}

static void add_pattern(struct kw_report *report, const struct kw_traffic_row *row)
{
    const struct kw_figures *figures = &row->figures;
    const struct kw_histogram *sizes = &figures->sizes;
    kw_report_row(report, NULL);
    kw_report_bytes(report, "pattern", row->pattern);
    kw_report_bytes(report, "example", row->example);
    kw_report_count(report, "commands", figures->commands);
    kw_report_count(report, "writes", figures->writes);
    kw_report_count(report, "expiring_writes", figures->expiring);
    kw_report_count(report, "lasting_writes", figures->lasting);
    kw_report_count(report, "request_bytes", figures->request_bytes);
    kw_report_count(report, "p99_size", kw_histogram_quantile(sizes, 0.99));
    kw_report_count(report, "largest_size", kw_figures_largest(figures));
    kw_report_count(report, "largest_reply", figures->largest_reply);
    kw_report_list(report, "sizes"); /* a bound, how many it has, and so on */
    for (unsigned i = 0; i < KW_HISTOGRAM_BUCKETS; i++) {
        if (sizes->buckets[i]) {
            kw_report_count(report, NULL, KW_MIN(kw_histogram_bound(i), sizes->largest));
            kw_report_count(report, NULL, sizes->buckets[i]);
        }
    }
    kw_report_close(report);
    for (int id = 0; id < KW_LIMIT_COUNT; id++) {
        kw_report_row(report, kw_limit_name(id));
        kw_report_count(report, "largest", figures->limits[id].largest);
        kw_report_count(report, "refused", figures->limits[id].refused);
        kw_report_count(report, "observed", figures->limits[id].observed);
        kw_report_close(report);
    }
    kw_report_close(report);
}

static void send_traffic(struct kw_broadcast *broadcast)
{
    struct traffic_sum *sum = KW_CONTAINER(broadcast, struct traffic_sum, broadcast);
    struct kw_admin_request *request = sum->request;
    uint64_t now = kw_now_ms(request->worker);
    KW_SCOPED_REPORT(report);
    kw_report_count(&report, "seconds", (now - KW_MIN(now, sum->since_ms)) / 1000);
    kw_report_list(&report, "patterns");
    for (const struct kw_traffic_row *row = sum->traffic.rows; row; row = row->hh.next)
        add_pattern(&report, row);
    if (sum->resets)
        kw_buf_add(&request->reply, KW_REPLY_OK);
    else
        kw_render_resp(&request->reply, request->resp, &report);
    request->reply.failed |= sum->failed;
    kw_traffic_clear(&sum->traffic);
    free(sum);
    kw_admin_finish(request);
}

void kw_traffic_command(struct kw_admin_request *request)
{
    bool valid = !request->argc || kw_str_is(request->argv[0], "RESET");
    struct traffic_sum *sum = valid ? malloc(sizeof *sum) : NULL;
    if (!sum)
        return kw_admin_reply(request,
                              valid ? KW_REPLY_NO_MEMORY
                                    : KW_STR("-ERR the form is KEYWEIR TRAFFIC [RESET]\r\n"));
    *sum = (struct traffic_sum){.broadcast = {.visit = add_traffic, .done = send_traffic},
                                .request = request,
                                .resets = request->argc};
    kw_broadcast_start(&sum->broadcast, request->worker);
}

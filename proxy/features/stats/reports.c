#include "proxy/features/stats/reports.h"

#include "protocol/write.h"
#include "proxy/features/stats/breaches.h"

#include <inttypes.h>

struct gathering {
    struct kw_broadcast broadcast;
    struct kw_timings timings;
    kw_timings_fn *done;
    void *context;
};

static void add_timings(struct kw_broadcast *broadcast, struct kw_worker *worker)
{
    struct kw_timings *all = &KW_CONTAINER(broadcast, struct gathering, broadcast)->timings;
    const struct kw_timings *own = &worker->stats->timings;
    kw_histogram_merge(&all->latency, &own->latency);
    kw_histogram_merge(&all->recent, &own->recent);
    kw_histogram_merge(&all->recent, &worker->stats->less_recent);
    kw_histogram_merge(&all->request_bytes, &own->request_bytes);
    kw_histogram_merge(&all->reply_bytes, &own->reply_bytes);
}

static void hand_over_timings(struct kw_broadcast *broadcast)
{
    struct gathering *gathering = KW_CONTAINER(broadcast, struct gathering, broadcast);
    gathering->done(gathering->context, &gathering->timings);
    free(gathering);
}

void kw_timings_gather(struct kw_worker *worker, kw_timings_fn *done, void *context)
{
    struct gathering *gathering = malloc(sizeof *gathering);
    if (!gathering) {
        done(context, NULL);
        return;
    }
    *gathering = (struct gathering){.broadcast = {.visit = add_timings, .done = hand_over_timings},
                                    .done = done,
                                    .context = context};
    kw_broadcast_start(&gathering->broadcast, worker);
}

static void write_percentiles(struct kw_report *report, const char *name,
                              const struct kw_histogram *histogram)
{
    kw_report_line(report, "%s:p50=%" PRIu64 ",p99=%" PRIu64 ",p99.9=%" PRIu64 ",max=%" PRIu64,
                   name, kw_histogram_quantile(histogram, 0.5),
                   kw_histogram_quantile(histogram, 0.99), kw_histogram_quantile(histogram, 0.999),
                   histogram->largest);
}

static void write_info(void *context, const struct kw_timings *timings)
{
    struct kw_report *report = context;
    if (timings) {
        write_percentiles(report, "latency_usec", &timings->latency);
        write_percentiles(report, "recent_latency_usec", &timings->recent);
        write_percentiles(report, "request_bytes", &timings->request_bytes);
        write_percentiles(report, "reply_bytes", &timings->reply_bytes);
    }
    kw_breaches_write_rules(report);
    kw_report_next(report);
}

void kw_traffic_info(struct kw_report *report)
{
    kw_timings_gather(report->worker, write_info, report);
}

struct scan {
    struct kw_broadcast broadcast;
    struct kw_admin_request *request;
    struct kw_traffic traffic;
    uint64_t since_ms;
    bool resets, failed;
};

static void take_scan(struct kw_broadcast *broadcast, struct kw_worker *worker)
{
    struct scan *scan = KW_CONTAINER(broadcast, struct scan, broadcast);
    struct kw_stats *ops = worker->stats;
    if (scan->resets) {
        kw_traffic_clear(&ops->traffic);
        ops->traffic_since_ms = kw_now_ms(worker);
    }
    scan->since_ms = ops->traffic_since_ms;
    for (const struct kw_traffic_row *row = ops->traffic.rows; row; row = row->hh.next)
        scan->failed |= !kw_traffic_add(&scan->traffic, row->pattern, row->example, &row->figures);
    kw_traffic_tidy(&scan->traffic);
}

static void write_sizes(struct kw_buf *out, const struct kw_histogram *sizes)
{
    size_t used = 0;
    for (unsigned i = 0; i < KW_HISTOGRAM_BUCKETS; i++)
        used += sizes->buckets[i] != 0;
    kw_write_word(out, "sizes");
    kw_write_array(out, 2 * used);
    for (unsigned i = 0; i < KW_HISTOGRAM_BUCKETS; i++) {
        if (sizes->buckets[i]) {
            kw_write_int(out, (int64_t)KW_MIN(kw_histogram_bound(i), sizes->largest));
            kw_write_int(out, (int64_t)sizes->buckets[i]);
        }
    }
}

static void write_row(struct kw_buf *out, int resp, const struct kw_traffic_row *row)
{
    const struct kw_figures *figures = &row->figures;
    kw_write_map(out, resp, 11 + KW_LIMIT_COUNT);
    kw_write_word(out, "pattern");
    kw_write_bulk(out, row->pattern);
    kw_write_word(out, "example");
    if (row->example.ptr)
        kw_write_bulk(out, row->example);
    else
        kw_write_nil(out, resp);
    kw_write_pair_count(out, "commands", figures->commands);
    kw_write_pair_count(out, "writes", figures->writes);
    kw_write_pair_count(out, "expiring_writes", figures->expiring);
    kw_write_pair_count(out, "lasting_writes", figures->lasting);
    kw_write_pair_count(out, "request_bytes", figures->request_bytes);
    kw_write_pair_count(out, "p99_size", kw_histogram_quantile(&figures->sizes, 0.99));
    kw_write_pair_count(out, "largest_size", kw_figures_largest(figures));
    kw_write_pair_count(out, "largest_reply", figures->largest_reply);
    write_sizes(out, &figures->sizes);
    for (int id = 0; id < KW_LIMIT_COUNT; id++) {
        kw_write_word(out, kw_limit_name(id));
        kw_write_map(out, resp, 3);
        kw_write_pair_count(out, "largest", figures->limits[id].largest);
        kw_write_pair_count(out, "refused", figures->limits[id].refused);
        kw_write_pair_count(out, "observed", figures->limits[id].observed);
    }
}

static void send_scan(struct kw_broadcast *broadcast)
{
    struct scan *scan = KW_CONTAINER(broadcast, struct scan, broadcast);
    struct kw_admin_request *request = scan->request;
    struct kw_buf *out = &request->reply;
    uint64_t now = kw_now_ms(request->worker);
    if (scan->resets) {
        kw_buf_add(out, KW_REPLY_OK);
    } else {
        kw_write_map(out, request->resp, 2);
        kw_write_pair_count(out, "seconds", (now - KW_MIN(now, scan->since_ms)) / 1000);
        kw_write_word(out, "patterns");
        kw_write_array(out, HASH_COUNT(scan->traffic.rows));
        for (const struct kw_traffic_row *row = scan->traffic.rows; row; row = row->hh.next)
            write_row(out, request->resp, row);
    }
    out->failed |= scan->failed;
    kw_traffic_clear(&scan->traffic);
    free(scan);
    kw_admin_finish(request);
}

void kw_traffic_command(struct kw_admin_request *request)
{
    bool valid = !request->argc || kw_str_is(request->argv[0], "RESET");
    struct scan *scan = valid ? malloc(sizeof *scan) : NULL;
    if (!scan) {
        kw_buf_add(&request->reply, valid ? KW_REPLY_NO_MEMORY
                                          : KW_STR("-ERR the form is KEYWEIR TRAFFIC [RESET]\r\n"));
        kw_admin_finish(request);
        return;
    }
    *scan = (struct scan){.broadcast = {.visit = take_scan, .done = send_scan},
                          .request = request,
                          .resets = request->argc};
    kw_broadcast_start(&scan->broadcast, request->worker);
}

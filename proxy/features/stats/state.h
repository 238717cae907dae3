/* What one worker knows of its traffic. */
#pragma once

#include "policy/traffic/table.h"
#include "proxy/pipeline/feature.h"
#include "proxy/runtime/worker.h"

struct kw_timings {
    struct kw_histogram latency; /* in microseconds, as `recent` is */
    struct kw_histogram recent, request_bytes, reply_bytes;
};

/* A sample stands for `stride` commands. The stride follows the load, so that sampling takes a
 * fixed amount of work a second, and a light load is counted exactly. */
struct kw_sampling {
    int64_t countdown; /* commands until the next sample */
    size_t outsized;   /* a value larger than this is always counted */
    double stride;
    double demand;         /* the work that sampling every command would have been, in this tick */
    double credit;         /* work that may still be done */
    uint64_t timed_stride; /* grows with each timed command, and falls when there are few */
    unsigned short random[3];
};

struct kw_stats {
    struct kw_sampling sampling;
    struct kw_timings timings;
    struct kw_histogram less_recent; /* the span before timings.recent */
    struct kw_traffic traffic;
    uint64_t traffic_since_ms;

    uint64_t rated_ms, rated[3]; /* the counters behind the rates, a second ago */
    bool said_ready, said_stopping;
};

void kw_sampling_start(struct kw_worker *worker);
void kw_sampling_configure(struct kw_worker *worker, const struct kw_config *old);
void kw_sampling_tick(struct kw_worker *worker);

void kw_breaches_on_event(const struct kw_event *event);

/* Lists the rules, with how often their limits were passed. */
void kw_breaches_write_rules(struct kw_report *report, const struct kw_policy *policy);

void kw_breaches_stop(void);

/* Traffic and latency, gathered from every worker. */
void kw_traffic_info(struct kw_report *report, struct kw_worker *worker); /* on every worker */
void kw_traffic_command(struct kw_admin_request *request);

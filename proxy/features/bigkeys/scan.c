#include "proxy/features/bigkeys/scan.h"

#include "conf/json.h"
#include "proxy/shared/forms.h"
#include "proxy/shared/webhook.h"

#include <inttypes.h>

#define HISTORY KW_STR(KW_HIDDEN_MARK "history")

enum {
    KEPT_REPORTS = 4
};

static void finish(struct kw_job *job, KW_UNUSED struct kw_str reply)
{
    struct kw_scan *scan = (struct kw_scan *)job;
    uint64_t offenders = scan->findings.omitted;
    for (size_t i = 0; i < scan->findings.count; i++)
        offenders += scan->findings.items[i].offends;
    kw_job_result_int(job, "offenders", offenders);
    kw_job_result_int(job, "health_warnings", json_array_size(scan->health));
    KW_METRIC(job->worker, scan_offenders) = offenders;
    KW_METRIC(job->worker, scans)++;
    job->total = job->done;
    kw_job_end(job, KW_JOB_DONE, "%" PRIu64 " of %" PRIu64 " keys are over their limits", offenders,
               job->done);
}

static void forget_old_reports(const struct kw_job *latest)
{
    size_t kept = 0;
    for (struct kw_job *job = kw_jobs_listed(latest->worker); job; job = job->next_listed)
        kept += job->kind == latest->kind && kw_job_has_ended(job);
    for (struct kw_job *job = kw_jobs_listed(latest->worker); job && kept >= KEPT_REPORTS;
         job = job->next_listed) {
        if (job->kind == latest->kind && kw_job_has_ended(job)) {
            kw_buf_free(&job->pipe.page);
            kept--;
        }
    }
}

static void queue_splits(const struct kw_scan *scan)
{
    for (size_t i = 0; i < scan->findings.count; i++) {
        const struct kw_scanned_key *finding = &scan->findings.items[i];
        if (!finding->offends || !kw_rule_splits(finding->rule, finding->type))
            continue;
        struct kw_pool *pool = kw_pool_of_proxy(scan->walk.job.worker, finding->db, 2);
        if (pool)
            KW_FORMS_CALL(consider, pool, finding->key);
    }
}

static json_t *json_report(struct kw_scan *scan, struct kw_size_history *sizes)
{
    const struct kw_job *job = &scan->walk.job;
    json_t *report = json_pack("{si so sI sI sI sI sI sO}", "version", 1, "started",
                               kw_json_time(scan->started_unix_ms), "elapsed_ms",
                               (json_int_t)(kw_now_ms(job->worker) - job->started_ms), "scanned",
                               (json_int_t)job->done, "measured", (json_int_t)scan->measured,
                               "denied", (json_int_t)scan->denied, "omitted",
                               (json_int_t)scan->findings.omitted, "health", scan->health);
    if (kw_findings_report(&scan->findings, sizes, kw_unix_ms(), report))
        return report;
    json_decref(report);
    return NULL;
}

static void post_report(struct kw_worker *worker, json_t *report)
{
    KW_SCOPED_BUF(text);
    kw_buf_printf(&text, "keyweir scanned %lld keys: %zu over their limits, %zu health warnings",
                  json_integer_value(json_object_get(report, "scanned")),
                  json_array_size(json_object_get(report, "offenders")),
                  json_array_size(json_object_get(report, "health")));
    kw_webhook_post(worker, "scan", kw_buf_str(&text), json_pack("{sO}", "report", report));
}

/* Only scheduled scans, which have no login, change anything. */
void kw_scan_conclude(struct kw_job *job, struct kw_str reply)
{
    struct kw_scan *scan = (struct kw_scan *)job;
    struct kw_size_history sizes;
    bool followed = kw_size_history_open(&sizes, kw_buf_str(&scan->history)) && scan->forecasts;
    kw_findings_settle(&scan->findings);
    json_t *report = json_report(scan, followed ? &sizes : NULL);
    char *text = json_dumps(report, JSON_COMPACT);
    kw_buf_add(&job->pipe.page, kw_str_of(text ? text : ""));
    free(text);
    kw_buf_clear(&scan->history);
    kw_size_history_write(&sizes, &scan->history);
    kw_size_history_close(&sizes);
    if (report && !job->login) {
        queue_splits(scan);
        post_report(job->worker, report);
    }
    json_decref(report);
    forget_old_reports(job);
    if (!kw_buf_len(&job->pipe.page) || scan->history.failed)
        return kw_job_out_of_memory(job);
    if (job->login || !followed)
        return finish(job, reply);
    job->db = 0;
    KW_WRITE_COMMAND(kw_job_request(job), KW_STR("SET"), HISTORY, kw_buf_str(&scan->history));
    kw_job_send(job, HISTORY, KW_JOB_SEES_ERRORS, finish);
}

static void take_history(struct kw_job *job, struct kw_str reply)
{
    struct kw_scan *scan = (struct kw_scan *)job;
    if (kw_value_of(reply).type == '$')
        kw_buf_add(&scan->history, kw_value_of(reply).text);
    scan->forecasts = !job->login || kw_buf_len(&scan->history);
    job->db = scan->first_db;
    job->phase = "scanning";
    kw_scan_set_filter(scan);
    kw_walk_start(job, reply);
}

static void start(struct kw_job *job, KW_UNUSED struct kw_str reply)
{
    job->abandonable = true;
    ((struct kw_scan *)job)->started_unix_ms = kw_unix_ms();
    job->db = 0;
    KW_WRITE_COMMAND(kw_job_request(job), KW_STR("GET"), HISTORY);
    kw_job_send(job, HISTORY, KW_JOB_SEES_ERRORS, take_history);
}

static void look_for_orphans(struct kw_job *job, KW_UNUSED struct kw_str reply)
{
    struct kw_scan *scan = (struct kw_scan *)job;
    job->phase = "looking for orphans";
    if (scan->walk.met_hidden)
        KW_FORMS_CALL(list_orphans, job, &scan->orphan_lines);
    kw_job_await(job, kw_scan_check_health);
}

static void release(struct kw_job *job)
{
    struct kw_scan *scan = (struct kw_scan *)job;
    job->db = scan->first_db;
    kw_walk_free(job);
    kw_findings_free(&scan->findings);
    kw_buf_free(&scan->history);
    kw_buf_free(&scan->answers);
    kw_buf_free(&scan->orphan_lines);
    kw_config_unref(scan->config);
    json_decref(scan->health);
    free(scan->candidates);
}

struct kw_job *kw_scan_new(struct kw_worker *control, uint32_t db)
{
    static const struct kw_job_kind kind = {"scan", sizeof(struct kw_scan), .start = start,
                                            .release = release};
    struct kw_scan *scan = kw_job_new(control, &kind, db, KW_STR(""));
    if (!scan)
        return NULL;
    scan->walk.on_page = kw_scan_measure_page;
    scan->walk.allows_incomplete = true;
    scan->walk.then = look_for_orphans;
    scan->walk.job.pace = control->config->policy->rules->pace;
    scan->config = kw_config_ref(control->config);
    scan->health = json_array();
    scan->first_db = db;
    scan->walk.job.pipe = (struct kw_pipe){.exists = true, .keeps_page = true}; /* the report */
    return &scan->walk.job;
}

struct kw_job *kw_scan_make(const struct kw_job_order *order)
{
    struct kw_scan *scan = (struct kw_scan *)kw_scan_new(order->control, order->db);
    if (!scan)
        return NULL;
    struct kw_str match = {0};
    const struct kw_keyword keywords[] = {{"MATCH", .text = &match},
                                          {"THISDB", .given = &scan->walk.one_db},
                                          {"ITEMS", .given = &scan->every_item},
                                          {0}};
    struct kw_job *job = kw_keywords_read(order->request, 0, keywords, &scan->walk.job);
    if (job)
        kw_buf_add(&scan->walk.match, match);
    return job;
}

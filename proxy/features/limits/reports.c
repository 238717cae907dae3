/* KEYWEIR BIGKEYS and REJECTS, and what INFO and EXPLAIN say of limits. */
#include "proxy/features/limits/reports.h"

#include "proxy/features/limits/probe.h"
#include "proxy/features/limits/records.h"

enum {
    INFO_KEYS = 10
};

/* A key on the list of big keys has no command. */
static void describe(struct kw_report *report, const struct kw_offender *offender, uint64_t now_ms)
{
    kw_report_key(report, (struct kw_str){offender->key, offender->key_len});
    kw_report_count(report, "db", offender->db);
    if (offender->command) {
        kw_report_count(report, "refused", offender->refused);
        kw_report_count(report, "observed", offender->observed);
        kw_report_text(report, "command", offender->command);
        kw_report_count(report, "size", offender->breach.size);
    } else {
        kw_report_text(report, "type", kw_key_type_name(offender->type));
        kw_report_count(report, "elements",
                        offender->type == KW_TYPE_STRING ? 1 : offender->size.length);
        kw_report_count(report, "bytes", offender->size.bytes);
        kw_report_text(report, "source", offender->source);
    }
    kw_report_text(report, "limit", kw_limit_name(offender->breach.limit));
    kw_report_count(report, "allowed", offender->breach.allowed);
    kw_report_text(report, "rule", offender->breach.rule);
    kw_report_count(report, "seconds_ago", (now_ms - KW_MIN(now_ms, offender->seen_ms)) / 1000);
    kw_report_list(report, "clients");
    for (size_t i = 0; i < KW_OFFENDER_SENDERS && offender->senders[i].count; i++) {
        const struct kw_sender *sender = &offender->senders[i].sender;
        kw_report_row(report, NULL);
        kw_report_bytes(report, "addr", kw_str_of(sender->address));
        kw_report_bytes(report, "user", kw_str_of(sender->user));
        kw_report_bytes(report, "name", kw_str_of(sender->name));
        kw_report_count(report, "count", offender->senders[i].count);
        kw_report_close(report);
    }
    kw_report_close(report);
}

static void answer_with(struct kw_admin_request *request, const struct kw_offenders *offenders,
                        size_t most)
{
    struct kw_limits_shared *shared = request->worker->limits->shared;
    const struct kw_offender *ranked[KW_MOST_OFFENDERS];
    KW_SCOPED_REPORT(report);
    kw_report_list(&report, "keys");
    pthread_mutex_lock(&shared->lock);
    size_t count = kw_offenders_rank(offenders, ranked);
    for (size_t i = 0; i < KW_MIN(count, most); i++) {
        kw_report_row(&report, NULL);
        describe(&report, ranked[i], kw_now_ms(request->worker));
        kw_report_close(&report);
    }
    pthread_mutex_unlock(&shared->lock);
    kw_admin_answer(request, &report);
}

static void run_rejects(struct kw_admin_request *request)
{
    size_t most = KW_MOST_OFFENDERS;
    if (kw_admin_count(request, 0, &most))
        answer_with(request, &request->worker->limits->shared->rejects, most);
}

/* BIGKEYS measures what it lists again, since a key may have shrunk or gone. */
struct big_key_listing {
    struct kw_admin_request *request;
    size_t most, unfinished;
};

struct listed_key {
    struct kw_size_probe measure;
    struct kw_key_context context;
    struct big_key_listing *listing;
    struct listed_key *next;
    char key[];
};

static void finish_one(struct big_key_listing *listing)
{
    if (--listing->unfinished)
        return;
    struct kw_admin_request *request = listing->request;
    answer_with(request, &request->worker->limits->shared->big_keys, listing->most);
    free(listing);
}

static void rechecked(struct kw_size_probe *measure)
{
    struct listed_key *recheck = KW_CONTAINER(measure, struct listed_key, measure);
    const struct kw_key_context *context = &recheck->context;
    const struct kw_rule *rule = kw_policy_match(context->worker->config->policy, context->key,
                                                 context->db, kw_str_of(context->sender.user));
    if (!measure->failed)
        kw_record_size(context, rule, measure->type,
                       measure->split ? (struct kw_size){0} : measure->size, "probe");
    finish_one(recheck->listing);
    free(recheck);
}

static struct listed_key *plan_rechecks(struct big_key_listing *listing)
{
    struct kw_worker *worker = listing->request->worker;
    struct kw_limits_shared *shared = worker->limits->shared;
    struct listed_key *first = NULL;
    pthread_mutex_lock(&shared->lock);
    for (const struct kw_offender *at = shared->big_keys.keys; at; at = at->hh.next) {
        struct listed_key *recheck = malloc(sizeof *recheck + at->key_len);
        if (!recheck)
            break;
        struct kw_str key = {recheck->key, at->key_len};
        *recheck = (struct listed_key){{rechecked, key, at->type, .with_bytes = true},
                                       {worker, at->db, key, at->senders[0].sender},
                                       listing,
                                       first};
        memcpy(recheck->key, at->key, at->key_len);
        recheck->context.sender.id = 0;
        first = recheck;
    }
    pthread_mutex_unlock(&shared->lock);
    return first;
}

static void run_bigkeys(struct kw_admin_request *request)
{
    size_t most = KW_MOST_OFFENDERS;
    if (!kw_admin_count(request, 0, &most))
        return;
    struct big_key_listing *listing = malloc(sizeof *listing);
    if (!listing)
        return answer_with(request, &request->worker->limits->shared->big_keys, most);
    *listing = (struct big_key_listing){request, most, 1};
    for (struct listed_key *recheck = plan_rechecks(listing), *next; recheck; recheck = next) {
        next = recheck->next;
        listing->unfinished++;
        kw_size_probe_start(&recheck->measure, kw_probe_pool(request->client, recheck->context.db));
    }
    finish_one(listing);
}

const struct kw_admin_command kw_limits_commands[] = {
    {"BIGKEYS", "[count]", "List the keys seen to be past a limit, largest first.", 0, 1,
     run_bigkeys},
    {"REJECTS", "[count]", "List the keys whose commands were refused, or would have been.", 0, 1,
     run_rejects},
    {0},
};

/* A row of one line: unnamed and with its key for INFO's lists, or named for EXPLAIN. */
static void summarize(struct kw_report *report, const char *name,
                      const struct kw_offender *offender)
{
    KW_SCOPED_REPORT(all);
    describe(&all, offender, kw_now_ms(report->worker));
    kw_report_row(report, name);
    if (!name)
        KW_REPORT_PICK(report, &all, "key", "db");
    if (offender->command)
        KW_REPORT_PICK(report, &all, "refused", "observed", "command", "size");
    else
        KW_REPORT_PICK(report, &all, "type", "elements", "bytes");
    KW_REPORT_PICK(report, &all, "limit", "rule", "seconds_ago", "addr", "user", "name");
    kw_report_close(report);
}

static void write_section(struct kw_report *report, const char *total, const char *list,
                          const struct kw_offenders *offenders)
{
    struct kw_limits_shared *shared = report->worker->limits->shared;
    const struct kw_offender *ranked[KW_MOST_OFFENDERS];
    pthread_mutex_lock(&shared->lock);
    size_t count = kw_offenders_rank(offenders, ranked);
    kw_report_count(report, total, count);
    kw_report_list(report, list);
    for (size_t i = 0; i < KW_MIN(count, INFO_KEYS); i++)
        summarize(report, NULL, ranked[i]);
    kw_report_close(report);
    pthread_mutex_unlock(&shared->lock);
}

static void write_refusals(struct kw_report *report, struct kw_worker *worker)
{
    write_section(report, "rejected_keys", "rejected_key", &worker->limits->shared->rejects);
}

static void write_bigkeys(struct kw_report *report, struct kw_worker *worker)
{
    write_section(report, "bigkeys", "bigkey", &worker->limits->shared->big_keys);
}

const struct kw_section kw_limits_sections[] = {
    {"admission", "Admission", .write = write_refusals},
    {"bigkeys", "Bigkeys", .write = write_bigkeys},
    {0},
};

struct explained_size {
    struct kw_size_probe measure;
    struct kw_report *report;
};

static void explain_size(struct kw_size_probe *measure)
{
    struct kw_report *report = KW_CONTAINER(measure, struct explained_size, measure)->report;
    bool is_string = measure->type == KW_TYPE_STRING;
    struct kw_breach breach = {0};
    if (!measure->split)
        kw_judge_size(kw_client_rule(report->client, report->key), measure->type, measure->size, 0,
                      &breach);
    if (measure->failed) {
        kw_report_text(report, "size", "unknown");
    } else {
        kw_report_row(report, "size");
        kw_report_text(report, "type", kw_key_type_name(measure->type));
        kw_report_count(report, "elements", is_string ? 1 : measure->size.length);
        kw_report_count(report, "bytes", is_string ? measure->size.length : measure->size.bytes);
        kw_report_text(report, "over", breach.mode ? kw_limit_name(breach.limit) : "none");
        kw_report_close(report);
    }
    struct kw_limits_shared *shared = report->worker->limits->shared;
    pthread_mutex_lock(&shared->lock);
    const struct kw_offender *offender =
        kw_offenders_find(&shared->rejects, kw_key_id(report->client->db, report->key));
    if (offender)
        summarize(report, "rejects", offender);
    pthread_mutex_unlock(&shared->lock);
    kw_report_next(report);
}

void kw_limits_explain(struct kw_report *report)
{
    struct explained_size *explanation = kw_arena_alloc(&report->arena, sizeof *explanation);
    if (!explanation)
        return kw_report_next(report);
    *explanation = (struct explained_size){{explain_size, report->key, .with_bytes = true}, report};
    kw_size_probe_start(&explanation->measure, kw_probe_pool(report->client, report->client->db));
}

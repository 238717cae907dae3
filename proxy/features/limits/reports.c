#include "proxy/features/limits/reports.h"

#include "protocol/write.h"
#include "proxy/features/limits/probe.h"
#include "proxy/features/limits/records.h"

#include <inttypes.h>

enum {
    INFO_KEYS = 10
};

static struct kw_str key_of(const struct kw_offender *offender)
{
    return (struct kw_str){offender->key, offender->key_len};
}

static uint64_t seconds_ago(const struct kw_worker *worker, const struct kw_offender *offender)
{
    return (kw_now_ms(worker) - KW_MIN(kw_now_ms(worker), offender->seen_ms)) / 1000;
}

static size_t count_senders(const struct kw_offender *offender)
{
    size_t count = 0;
    while (count < KW_OFFENDER_SENDERS && offender->senders[count].count)
        count++;
    return count;
}

static void put_senders(struct kw_buf *out, int resp, const struct kw_offender *offender)
{
    size_t count = count_senders(offender);
    kw_write_word(out, "clients");
    kw_write_array(out, count);
    for (const struct kw_sender_count *at = offender->senders; count--; at++) {
        kw_write_map(out, resp, 4);
        kw_write_pair_word(out, "addr", at->sender.address);
        kw_write_pair_word(out, "user", at->sender.user);
        kw_write_pair_word(out, "name", at->sender.name);
        kw_write_pair_count(out, "count", at->count);
    }
}

static void put_offender(struct kw_admin_request *request, const struct kw_offender *offender)
{
    struct kw_buf *out = &request->reply;
    kw_write_map(out, request->resp, 11);
    kw_write_pair(out, "key", key_of(offender));
    kw_write_pair_count(out, "db", offender->db);
    if (offender->command) {
        kw_write_pair_count(out, "refused", offender->refused);
        kw_write_pair_count(out, "observed", offender->observed);
        kw_write_pair_word(out, "command", offender->command);
        kw_write_pair_count(out, "size", offender->breach.size);
    } else {
        kw_write_pair_word(out, "type", kw_key_type_name(offender->type));
        kw_write_pair_count(out, "elements",
                            offender->type == KW_TYPE_STRING ? 1 : offender->size.length);
        kw_write_pair_count(out, "bytes", offender->size.bytes);
        kw_write_pair_word(out, "source", offender->source);
    }
    kw_write_pair_word(out, "limit", kw_limit_name(offender->breach.limit));
    kw_write_pair_count(out, "allowed", offender->breach.allowed);
    kw_write_pair_word(out, "rule", offender->breach.rule);
    kw_write_pair_count(out, "seconds_ago", seconds_ago(request->worker, offender));
    put_senders(out, request->resp, offender);
}

static void answer_with(struct kw_admin_request *request, const struct kw_offenders *offenders,
                        size_t most)
{
    struct kw_limits_shared *shared = request->worker->limits->shared;
    const struct kw_offender *ranked[KW_MOST_OFFENDERS];
    pthread_mutex_lock(&shared->lock);
    size_t count = kw_offenders_rank(offenders, ranked);
    kw_write_array(&request->reply, KW_MIN(count, most));
    for (size_t i = 0; i < KW_MIN(count, most); i++)
        put_offender(request, ranked[i]);
    pthread_mutex_unlock(&shared->lock);
    kw_admin_finish(request);
}

static void run_rejects(struct kw_admin_request *request)
{
    size_t most = KW_MOST_OFFENDERS;
    if (kw_admin_count(request, 0, &most))
        answer_with(request, &request->worker->limits->shared->rejects, most);
}

/* BIGKEYS measures what it lists again, since a key may have shrunk or gone. */
struct listing {
    struct kw_admin_request *request;
    size_t most, unfinished;
};

struct recheck {
    struct kw_size_probe measure;
    struct kw_key_context context;
    struct listing *listing;
    struct recheck *next;
    char key[];
};

static void finish_one(struct listing *listing)
{
    if (--listing->unfinished)
        return;
    struct kw_admin_request *request = listing->request;
    answer_with(request, &request->worker->limits->shared->big_keys, listing->most);
    free(listing);
}

static void rechecked(struct kw_size_probe *measure)
{
    struct recheck *recheck = KW_CONTAINER(measure, struct recheck, measure);
    const struct kw_key_context *context = &recheck->context;
    const struct kw_rule *rule = kw_policy_match(context->worker->config->policy, context->key,
                                                 context->db, kw_str_of(context->sender.user));
    if (!measure->failed)
        kw_record_size(context, rule, measure->type,
                       measure->split ? (struct kw_size){0} : measure->size, "probe");
    finish_one(recheck->listing);
    free(recheck);
}

static struct recheck *plan_rechecks(struct listing *listing)
{
    struct kw_worker *worker = listing->request->worker;
    struct kw_limits_shared *shared = worker->limits->shared;
    struct recheck *first = NULL;
    pthread_mutex_lock(&shared->lock);
    for (const struct kw_offender *at = shared->big_keys.keys; at; at = at->hh.next) {
        struct recheck *recheck = malloc(sizeof *recheck + at->key_len);
        if (!recheck)
            break;
        struct kw_str key = {recheck->key, at->key_len};
        *recheck = (struct recheck){{rechecked, key, at->type, .with_bytes = true},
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
    struct listing *listing = malloc(sizeof *listing);
    if (!listing) {
        answer_with(request, &request->worker->limits->shared->big_keys, most);
        return;
    }
    *listing = (struct listing){request, most, 1};
    for (struct recheck *recheck = plan_rechecks(listing), *next; recheck; recheck = next) {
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

/* The rest of an INFO or EXPLAIN line. */
static void add_figures(struct kw_report *report, const struct kw_offender *offender)
{
    struct kw_buf *out = &report->text;
    const struct kw_sender *sender = &offender->senders[0].sender;
    if (offender->command)
        kw_buf_printf(out, "refused=%" PRIu64 ",observed=%" PRIu64 ",command=%s,size=%" PRIu64,
                      offender->refused, offender->observed, offender->command,
                      offender->breach.size);
    else
        kw_buf_printf(
            out, "type=%s,elements=%" PRIu64 ",bytes=%" PRIu64, kw_key_type_name(offender->type),
            offender->type == KW_TYPE_STRING ? 1 : offender->size.length, offender->size.bytes);
    kw_buf_printf(out, ",limit=%s,rule=%s,seconds_ago=%" PRIu64,
                  kw_limit_name(offender->breach.limit), offender->breach.rule,
                  seconds_ago(report->worker, offender));
    kw_buf_add_field(out, ",addr", kw_str_of(sender->address));
    kw_buf_add_field(out, ",user", kw_str_of(sender->user));
    kw_buf_add_field(out, ",name", kw_str_of(sender->name));
    kw_buf_add(out, KW_STR("\r\n"));
}

static void write_section(struct kw_report *report, const char *name,
                          const struct kw_offenders *offenders)
{
    struct kw_limits_shared *shared = report->worker->limits->shared;
    const struct kw_offender *ranked[KW_MOST_OFFENDERS];
    pthread_mutex_lock(&shared->lock);
    size_t count = kw_offenders_rank(offenders, ranked);
    kw_report_line(report, "%ss:%zu", name, count);
    for (size_t i = 0; i < KW_MIN(count, INFO_KEYS); i++) {
        kw_buf_printf(&report->text, "%s%zu:", name, i);
        kw_buf_add_field(&report->text, "key", key_of(ranked[i]));
        kw_buf_printf(&report->text, ",db=%u,", ranked[i]->db);
        add_figures(report, ranked[i]);
    }
    pthread_mutex_unlock(&shared->lock);
    kw_report_next(report);
}

static void write_admission(struct kw_report *report)
{
    write_section(report, "rejected_key", &report->worker->limits->shared->rejects);
}

static void write_bigkeys(struct kw_report *report)
{
    write_section(report, "bigkey", &report->worker->limits->shared->big_keys);
}

const struct kw_section kw_limits_sections[] = {
    {"admission", "Admission", write_admission},
    {"bigkeys", "Bigkeys", write_bigkeys},
    {0},
};

struct explanation {
    struct kw_size_probe measure;
    struct kw_report *report;
};

static void explain_rejects(struct kw_report *report)
{
    struct kw_limits_shared *shared = report->worker->limits->shared;
    pthread_mutex_lock(&shared->lock);
    const struct kw_offender *offender =
        kw_offenders_find(&shared->rejects, kw_key_id(report->client->db, report->key));
    if (offender) {
        kw_buf_add(&report->text, KW_STR("rejects:"));
        add_figures(report, offender);
    }
    pthread_mutex_unlock(&shared->lock);
    kw_report_next(report);
}

static void explain_size(struct kw_size_probe *measure)
{
    struct explanation *explanation = KW_CONTAINER(measure, struct explanation, measure);
    struct kw_report *report = explanation->report;
    bool is_string = measure->type == KW_TYPE_STRING;
    struct kw_breach breach = {0};
    if (!measure->split)
        kw_judge_size(kw_client_rule(report->client, report->key), measure->type, measure->size, 0,
                      &breach);
    if (measure->failed)
        kw_report_line(report, "size:unknown");
    else
        kw_report_line(report, "size:type=%s,elements=%" PRIu64 ",bytes=%" PRIu64 ",over=%s",
                       kw_key_type_name(measure->type), is_string ? 1 : measure->size.length,
                       is_string ? measure->size.length : measure->size.bytes,
                       breach.mode ? kw_limit_name(breach.limit) : "none");
    free(explanation);
    explain_rejects(report);
}

void kw_limits_explain(struct kw_report *report)
{
    struct explanation *explanation = malloc(sizeof *explanation);
    if (!explanation) {
        explain_rejects(report);
        return;
    }
    *explanation = (struct explanation){{explain_size, report->key, .with_bytes = true}, report};
    kw_size_probe_start(&explanation->measure, kw_probe_pool(report->client, report->client->db));
}

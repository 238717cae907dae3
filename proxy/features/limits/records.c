#include "proxy/features/limits/records.h"

#include "proxy/pipeline/event.h"
#include "proxy/runtime/log.h"
#include "proxy/shared/webhook.h"

#include <inttypes.h>

enum {
    LINES_A_SECOND = 5,
    LONGEST_LOGGED_KEY = 200
};

static void copy_text(char to[KW_NAME_SIZE], struct kw_str text)
{
    memcpy(to, text.ptr, KW_MIN(text.len, KW_NAME_SIZE - 1));
}

struct kw_key_context kw_key_context_of(const struct kw_client *client, uint32_t db,
                                        struct kw_str key)
{
    struct kw_key_context context = {client->worker, db, key, {.id = client->id}};
    copy_text(context.sender.address, kw_str_of(client->address));
    copy_text(context.sender.user, kw_client_user(client));
    copy_text(context.sender.name, kw_str_of(client->name ? client->name : ""));
    return context;
}

/* Call it under the lock. What is not urgent takes only a second's first line. */
static bool may_log(struct kw_worker *worker, bool urgent)
{
    struct kw_limits_shared *shared = worker->limits->shared;
    uint64_t second = kw_now_ms(worker) / 1000;
    if (second > shared->log_second) {
        shared->log_second = second;
        shared->log_lines = 0;
    }
    if (!urgent && shared->log_lines)
        return false;
    bool allowed = shared->log_lines++ < LINES_A_SECOND;
    shared->unlogged += !allowed;
    return allowed;
}

static void add_field(struct kw_buf *line, const char *name, struct kw_str value)
{
    kw_buf_printf(line, " %s=", name);
    kw_buf_add_escaped(line, (struct kw_str){value.ptr, KW_MIN(value.len, LONGEST_LOGGED_KEY)});
}

static void log_breach(enum kw_log_level level, const char *event, const char *subject,
                       const struct kw_key_context *context, const struct kw_breach *breach)
{
    KW_SCOPED_BUF(line);
    kw_buf_printf(&line, "%s %s:", event, subject);
    add_field(&line, "key", context->key);
    kw_buf_printf(&line, " db=%u client=%s", context->db, context->sender.address);
    add_field(&line, "user", kw_str_of(context->sender.user));
    add_field(&line, "name", kw_str_of(context->sender.name));
    kw_buf_add(&line, KW_STR(" ("));
    kw_breach_describe(breach, &line);
    kw_log(level, "%.*s)", (int)kw_buf_len(&line), kw_buf_str(&line).ptr);
}

static void count_breach(struct kw_worker *worker, const struct kw_breach *breach, uint64_t count)
{
    static const enum kw_metric metrics[][2] = {
#define X(member, ...) {KW_METRIC_observed_##member, KW_METRIC_refused_##member},
        KW_LIMITS(X)
#undef X
    };
    bool refused = kw_breach_refuses(breach);
    worker->metrics[metrics[breach->limit][refused]] += count;
    worker->metrics[refused ? KW_METRIC_refused : KW_METRIC_observed] += count;
    KW_METRIC(worker, refusals_evicted) += breach->evicted ? count : 0;
}

static void update(struct kw_offender *offender, const struct kw_key_context *context,
                   const struct kw_breach *breach)
{
    offender->db = context->db;
    offender->breach = *breach;
    offender->seen_ms = kw_now_ms(context->worker);
}

void kw_record_breach(const struct kw_key_context *context, const struct kw_command *command,
                      const struct kw_breach *breach, uint64_t count)
{
    struct kw_limits_shared *shared = context->worker->limits->shared;
    bool refused = kw_breach_refuses(breach);
    uint64_t id = kw_key_id(context->db, context->key);
    count_breach(context->worker, breach, count);
    kw_event_publish(&(struct kw_event){KW_EVENT_BREACH, context->worker, context->key,
                                        .breach = breach, .count = count});
    pthread_mutex_lock(&shared->lock);
    struct kw_offender *offender =
        kw_offenders_note(&shared->rejects, id, context->key, &context->sender, count);
    /* An application may pass an observed limit all day, which is news only once for each key. */
    bool logged =
        (refused || (offender && !offender->observed)) && may_log(context->worker, refused);
    if (offender) {
        update(offender, context, breach);
        offender->command = command->name;
        *(refused ? &offender->refused : &offender->observed) += count;
    }
    pthread_mutex_unlock(&shared->lock);
    if (logged)
        log_breach(refused ? KW_LOG_WARNING : KW_LOG_INFO, refused ? "refused" : "would refuse",
                   command->name, context, breach);
}

void kw_record_call(const struct kw_client *client, const struct kw_call *call,
                    const struct kw_breach *breach)
{
    struct kw_str key = breach->key_at ? call->argv[breach->key_at] : KW_STR("");
    struct kw_key_context context = kw_key_context_of(client, client->db, key);
    kw_record_breach(&context, call->command, breach, 1);
}

/* A key that has filled an enforced limit can grow no further, but is what the list is for. */
static struct kw_breach judge_listing(const struct kw_rule *rule, enum kw_key_type type,
                                      struct kw_size size)
{
    struct kw_breach breach = {0};
    kw_judge_size(rule, type, size, 0, &breach);
    struct kw_size limit = kw_enforced_size(rule, type);
    if (!breach.mode && size.length && type != KW_TYPE_STRING &&
        (size.length == limit.length ||
         size.bytes >= limit.bytes - limit.bytes / KW_ESTIMATE_PARTS)) {
        bool by_length = size.length == limit.length;
        kw_breach_check(&breach, rule, by_length ? KW_LIMIT_max_elements : KW_LIMIT_max_bytes,
                        KW_UNLIMITED, 0);
        breach.size = by_length ? size.length : size.bytes;
    }
    return breach;
}

static void post_big_key(struct kw_worker *worker, const struct kw_key_context *context,
                         enum kw_key_type type, const struct kw_breach *breach)
{
    const char *limit = kw_limit_name(breach->limit);
    json_t *details =
        json_pack("{ss ss ss sI sI}", "type", kw_key_type_name(type), "rule", breach->rule, "limit",
                  limit, "size", (json_int_t)breach->size, "allowed", (json_int_t)breach->allowed);
    struct kw_webhook_key event = {
        "big-key", "Big key", context->db, context->key, context->sender.address, details};
    kw_webhook_post_key(worker, event, "%" PRIu64 " %s, and %s is %" PRIu64, breach->size,
                        kw_limit_unit(breach->limit), limit, breach->allowed);
}

void kw_record_size(const struct kw_key_context *context, const struct kw_rule *rule,
                    enum kw_key_type type, struct kw_size size, const char *source)
{
    struct kw_worker *worker = context->worker;
    struct kw_limits_shared *shared = worker->limits->shared;
    struct kw_breach breach = judge_listing(rule, type, size);
    uint64_t id = kw_key_id(context->db, context->key);
    pthread_mutex_lock(&shared->lock);
    struct kw_offender *offender = kw_offenders_find(&shared->big_keys, id);
    bool found = breach.mode && !offender && context->sender.id;
    if (breach.mode && context->sender.id)
        offender = kw_offenders_note(&shared->big_keys, id, context->key, &context->sender, 1);
    if (offender && !breach.mode) {
        kw_offenders_remove(&shared->big_keys, offender);
    } else if (offender) {
        update(offender, context, &breach);
        offender->type = type;
        offender->size.length = size.length;
        if (size.bytes || type == KW_TYPE_STRING)
            offender->size.bytes = type == KW_TYPE_STRING ? size.length : size.bytes;
        offender->source = context->sender.id ? source : offender->source;
    }
    bool logged = found && breach.size > breach.allowed && may_log(worker, true);
    pthread_mutex_unlock(&shared->lock);
    KW_METRIC(worker, bigkeys_found) += found;
    if (found)
        post_big_key(worker, context, type, &breach);
    if (breach.mode)
        kw_event_publish(&(struct kw_event){KW_EVENT_MEASURED, worker, context->key,
                                            .breach = &breach, .type = type, .size = size});
    if (logged)
        log_breach(KW_LOG_WARNING, "found a big", kw_key_type_name(type), context, &breach);
}

void kw_record_size_seen(const struct kw_client *client, uint32_t db, struct kw_str key,
                         enum kw_key_type type, struct kw_size size, const char *source)
{
    const struct kw_rule *rule =
        kw_policy_match(client->worker->config->policy, key, db, kw_client_user(client));
    if (kw_rule_splits(rule, type) || !judge_listing(rule, type, size).mode)
        return;
    struct kw_key_context context = kw_key_context_of(client, db, key);
    kw_record_size(&context, rule, type, size, source);
}

void kw_record_unchecked(const struct kw_client *client)
{
    struct kw_limits_shared *shared = client->worker->limits->shared;
    KW_METRIC(client->worker, unchecked)++;
    pthread_mutex_lock(&shared->lock);
    bool logged = may_log(client->worker, true);
    pthread_mutex_unlock(&shared->lock);
    if (logged)
        kw_log(KW_LOG_WARNING,
               "let a command of client %s pass unchecked: Redis did not give its key's size. "
               "Is it reachable, and may the proxy's login or the client's read the key?",
               client->address);
}

void kw_records_tick(struct kw_worker *worker)
{
    struct kw_limits_shared *shared = worker->limits->shared;
    pthread_mutex_lock(&shared->lock);
    uint64_t unlogged = shared->unlogged;
    shared->unlogged = 0;
    pthread_mutex_unlock(&shared->lock);
    if (unlogged)
        kw_log(KW_LOG_WARNING,
               "left out %" PRIu64 " more lines about limits; see KEYWEIR REJECTS and BIGKEYS",
               unlogged);
}

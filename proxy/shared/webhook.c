#include "proxy/shared/webhook.h"

#include "conf/json.h"
#include "conf/text.h"
#include "proxy/runtime/log.h"
#include "proxy/runtime/worker.h"

#include <curl/curl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>
#include <utlist.h>

enum {
    MOST_WAITING = 256,
    ATTEMPTS = 3,
    TIMEOUT_SECONDS = 10,
    LONGEST_SHOWN_KEY = 200
};

struct event {
    char *url, *body;
    struct event *prev, *next;
};

/* One for the process, as libcurl's own state is. */
static struct {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    pthread_t thread;
    bool started;
    atomic_bool stopping;
    struct event *waiting;
    size_t count;
    uint64_t dropped;
} outbox = {.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};

static void free_event(struct event *event)
{
    if (event) {
        free(event->url);
        free(event->body);
    }
    free(event);
}

static size_t ignore_body(KW_UNUSED char *bytes, size_t size, size_t count, KW_UNUSED void *context)
{
    return size * count;
}

static int abort_if_stopping(KW_UNUSED void *context, KW_UNUSED curl_off_t down_total,
                             KW_UNUSED curl_off_t down, KW_UNUSED curl_off_t up_total,
                             KW_UNUSED curl_off_t up)
{
    return outbox.stopping;
}

static void pause_for(time_t seconds)
{
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_sec += seconds;
    pthread_mutex_lock(&outbox.lock);
    while (!outbox.stopping && !pthread_cond_timedwait(&outbox.changed, &outbox.lock, &until))
        continue;
    pthread_mutex_unlock(&outbox.lock);
}

/* The URL is a secret, so no message holds any of it. */
static void deliver(CURL *curl, const struct event *event)
{
    curl_easy_setopt(curl, CURLOPT_URL, event->url);
    curl_easy_setopt(curl, CURLOPT_POSTFIELDS, event->body);
    for (int attempt = 1; !outbox.stopping; pause_for(attempt++)) {
        long status = 0;
        CURLcode result = curl_easy_perform(curl);
        curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
        if (outbox.stopping || (!result && status / 100 == 2))
            return;
        if (attempt < ATTEMPTS && (result || status >= 500 || status == 429))
            continue;
        if (result)
            kw_log(KW_LOG_WARNING, "the webhook missed an event: %s", curl_easy_strerror(result));
        else
            kw_log(KW_LOG_WARNING, "the webhook missed an event: HTTP status %ld", status);
        return;
    }
}

static struct event *next_event(void)
{
    pthread_mutex_lock(&outbox.lock);
    while (!outbox.waiting && !outbox.stopping)
        pthread_cond_wait(&outbox.changed, &outbox.lock);
    struct event *event = outbox.waiting;
    uint64_t dropped = outbox.dropped;
    outbox.dropped = 0;
    if (event) {
        DL_DELETE(outbox.waiting, event);
        outbox.count--;
    }
    pthread_mutex_unlock(&outbox.lock);
    if (dropped)
        kw_log(KW_LOG_WARNING, "the webhook is too slow, and missed %" PRIu64 " events", dropped);
    return event;
}

static void *send_all(KW_UNUSED void *argument)
{
    curl_global_init(CURL_GLOBAL_DEFAULT);
    CURL *curl = curl_easy_init();
    struct curl_slist *headers = curl_slist_append(NULL, "Content-Type: application/json");
    curl_slist_append(headers, "Expect:");
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "keyweir/" KW_VERSION);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT, (long)TIMEOUT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, ignore_body);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, abort_if_stopping);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    for (struct event *event; (event = next_event()); free_event(event))
        deliver(curl, event);
    curl_easy_cleanup(curl);
    curl_slist_free_all(headers);
    curl_global_cleanup();
    return NULL;
}

/* A report may pass the limit, so that a flood of keys cannot crowd it out. */
static void enqueue(struct event *event, size_t most_waiting)
{
    pthread_mutex_lock(&outbox.lock);
    if (!outbox.started && !outbox.stopping)
        outbox.started = !pthread_create(&outbox.thread, NULL, send_all, NULL);
    if (outbox.started && !outbox.stopping && outbox.count < most_waiting) {
        DL_APPEND(outbox.waiting, event);
        outbox.count++;
        pthread_cond_signal(&outbox.changed);
    } else {
        outbox.dropped++;
        free_event(event);
    }
    pthread_mutex_unlock(&outbox.lock);
}

/* Takes over `details`. Chat services show `text`. */
static void post(struct kw_worker *worker, const char *name, struct kw_buf *text, json_t *details)
{
    char host[256] = "";
    gethostname(host, sizeof host - 1);
    json_t *body = json_pack("{si ss so so so}", "version", 1, "event", name, "time",
                             kw_json_time(kw_unix_ms()), "proxy", kw_json_bytes(kw_str_of(host)),
                             "text", kw_json_bytes(kw_buf_str(text)));
    struct event *event = json_object_update_new(body, details) ? NULL : calloc(1, sizeof *event);
    if (event && (event->url = strdup(worker->config->proxy.webhook)) &&
        (event->body = json_dumps(body, JSON_COMPACT)))
        enqueue(event, MOST_WAITING + (strcmp(name, "scan") ? 0 : 2));
    else
        free_event(event);
    json_decref(body);
}

void kw_webhook_post_report(struct kw_worker *worker, json_t *report)
{
    if (!worker->config->proxy.webhook)
        return;
    KW_SCOPED_BUF(text);
    kw_buf_printf(&text, "keyweir scanned %lld keys: %zu over their limits, %zu health warnings",
                  json_integer_value(json_object_get(report, "scanned")),
                  json_array_size(json_object_get(report, "offenders")),
                  json_array_size(json_object_get(report, "health")));
    post(worker, "scan", &text, json_pack("{sO}", "report", report));
}

static json_t *json_key(struct kw_worker *worker, uint32_t db, struct kw_str key,
                        const char *client, struct kw_buf *text)
{
    const struct kw_rule *rule = kw_policy_match(worker->config->policy, key, db, KW_STR(""));
    kw_text_add_word(text, (struct kw_str){key.ptr, KW_MIN(key.len, LONGEST_SHOWN_KEY)});
    kw_buf_printf(text, " in db %u%s%s: ", db, rule->owner ? ", owned by " : "",
                  rule->owner ? rule->owner : "");
    return json_pack("{so sI ss so so}", "key", kw_json_bytes(key), "db", (json_int_t)db, "rule",
                     rule->name, "owner",
                     rule->owner ? kw_json_bytes(kw_str_of(rule->owner)) : json_null(), "client",
                     kw_json_bytes(kw_str_of(client)));
}

void kw_webhook_post_big_key(struct kw_worker *worker, uint32_t db, struct kw_str key,
                             enum kw_key_type type, const struct kw_breach *breach,
                             const char *client)
{
    if (!worker->config->proxy.webhook)
        return;
    KW_SCOPED_BUF(text);
    kw_buf_add(&text, KW_STR("Big key "));
    json_t *details = json_key(worker, db, key, client, &text);
    kw_buf_printf(&text, "%" PRIu64 " %s, and %s is %" PRIu64, breach->size,
                  kw_limit_unit(breach->limit), kw_limit_name(breach->limit), breach->allowed);
    json_object_update_new(
        details, json_pack("{ss ss ss sI sI}", "type", kw_key_type_name(type), "rule", breach->rule,
                           "limit", kw_limit_name(breach->limit), "size", (json_int_t)breach->size,
                           "allowed", (json_int_t)breach->allowed));
    post(worker, "big-key", &text, details);
}

void kw_webhook_post_hot_key(struct kw_worker *worker, uint32_t db, struct kw_str key, double qps,
                             const char *node, const char *client)
{
    if (!worker->config->proxy.webhook)
        return;
    KW_SCOPED_BUF(text);
    kw_buf_add(&text, KW_STR("Hot key "));
    json_t *details = json_key(worker, db, key, client, &text);
    kw_buf_printf(&text, "%.0f commands a second", qps);
    json_object_update_new(details, json_pack("{sI so}", "qps", (json_int_t)qps, "node",
                                              kw_json_bytes(kw_str_of(node))));
    post(worker, "hot-key", &text, details);
}

void kw_webhook_stop(void)
{
    pthread_mutex_lock(&outbox.lock);
    outbox.stopping = true;
    pthread_cond_signal(&outbox.changed);
    pthread_mutex_unlock(&outbox.lock);
    if (outbox.started)
        pthread_join(outbox.thread, NULL);
}

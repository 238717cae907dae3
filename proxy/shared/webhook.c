#include "proxy/shared/webhook.h"

#include "conf/text.h"
#include "proxy/pipeline/feature.h"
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

struct webhook_event {
    char *url, *body;
    struct webhook_event *prev, *next;
};

/* One for the process, as libcurl's own state is. */
static struct {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    pthread_t thread;
    bool started;
    atomic_bool stopping;
    struct webhook_event *waiting;
    size_t count;
    uint64_t dropped;
} outbox = {.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};

static void free_event(struct webhook_event *event)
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
static void deliver(CURL *curl, const struct webhook_event *event)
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

static struct webhook_event *next_event(void)
{
    pthread_mutex_lock(&outbox.lock);
    while (!outbox.waiting && !outbox.stopping)
        pthread_cond_wait(&outbox.changed, &outbox.lock);
    struct webhook_event *event = outbox.waiting;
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
    for (struct webhook_event *event; (event = next_event()); free_event(event))
        deliver(curl, event);
    curl_easy_cleanup(curl);
    curl_slist_free_all(headers);
    curl_global_cleanup();
    return NULL;
}

static void enqueue(struct webhook_event *event, size_t most_waiting)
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

static void post(struct kw_worker *worker, const char *name, struct kw_str text, json_t *details,
                 size_t most_waiting)
{
    char host[256] = "";
    gethostname(host, sizeof host - 1);
    json_t *body = json_pack("{si ss so so so}", "version", 1, "event", name, "time",
                             kw_json_time(kw_unix_ms()), "proxy", kw_json_bytes(kw_str_of(host)),
                             "text", kw_json_bytes(text));
    struct webhook_event *event =
        json_object_update_new(body, details) ? NULL : calloc(1, sizeof *event);
    if (event && (event->url = strdup(worker->config->proxy.webhook)) &&
        (event->body = json_dumps(body, JSON_COMPACT)))
        enqueue(event, most_waiting);
    else
        free_event(event);
    json_decref(body);
}

/* These may pass the limit, so that a flood of keys cannot crowd them out. */
void kw_webhook_post(struct kw_worker *worker, const char *name, struct kw_str text,
                     json_t *details)
{
    if (worker->config->proxy.webhook)
        post(worker, name, text, details, MOST_WAITING + 2);
    else
        json_decref(details);
}

void kw_webhook_post_key(struct kw_worker *worker, struct kw_webhook_key event, const char *format,
                         ...)
{
    if (!worker->config->proxy.webhook)
        return json_decref(event.details);
    const struct kw_rule *rule =
        kw_policy_match(worker->config->policy, event.key, event.db, KW_STR(""));
    KW_SCOPED_BUF(text);
    kw_buf_printf(&text, "%s ", event.title);
    kw_text_add_word(&text,
                     (struct kw_str){event.key.ptr, KW_MIN(event.key.len, LONGEST_SHOWN_KEY)});
    kw_buf_printf(&text, " in db %u%s%s: ", event.db, rule->owner ? ", owned by " : "",
                  rule->owner ? rule->owner : "");
    va_list arguments;
    va_start(arguments, format);
    kw_buf_vprintf(&text, format, arguments);
    va_end(arguments);
    json_t *details = json_pack("{so sI ss so so}", "key", kw_json_bytes(event.key), "db",
                                (json_int_t)event.db, "rule", rule->name, "owner",
                                rule->owner ? kw_json_bytes(kw_str_of(rule->owner)) : json_null(),
                                "client", kw_json_bytes(kw_str_of(event.client)));
    json_object_update_new(details, event.details);
    post(worker, event.name, kw_buf_str(&text), details, MOST_WAITING);
}

static int start(struct kw_worker *worker)
{
    if (worker->control)
        json_object_seed(0); /* before threads race to do it */
    return 0;
}

/* Drops what has not been sent. */
static void stop(struct kw_worker *worker)
{
    if (!worker->control)
        return;
    pthread_mutex_lock(&outbox.lock);
    outbox.stopping = true;
    pthread_cond_signal(&outbox.changed);
    pthread_mutex_unlock(&outbox.lock);
    if (outbox.started)
        pthread_join(outbox.thread, NULL);
}

const struct kw_feature kw_webhook_feature = {.start = start, .stop = stop};

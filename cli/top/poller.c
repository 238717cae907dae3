/* The thread that keeps asking one proxy for its status, for `top`. */
#include "cli/top/poller.h"

#include "conf/text.h"
#include "proxy/runtime/worker.h"

enum {
    PATIENCE_MS = 2000,
    STOP_MS = 300
};

static json_t *explain(const struct kw_remote *proxy, const json_t *row)
{
    struct kw_remote twin = kw_remote_twin(proxy);
    twin.db = (uint64_t)kw_json_number(row, "db");
    KW_SCOPED_BUF(key);
    kw_text_unescape(&key, kw_str_of(kw_json_text(row, "key_id")));
    KW_SCOPED_REPLY(reply) =
        KW_REMOTE_CALL(&twin, KW_STR("KEYWEIR"), KW_STR("EXPLAIN"), kw_buf_str(&key));
    kw_remote_close(&twin);
    return reply ? kw_json_pairs(reply)
                 : json_pack("{ss}", "error", "the proxy did not explain it");
}

static struct timespec after(uint64_t ms)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    uint64_t nanoseconds = (uint64_t)now.tv_nsec + ms * 1000000;
    return (struct timespec){now.tv_sec + (time_t)(nanoseconds / 1000000000),
                             (long)(nanoseconds % 1000000000)};
}

/* Called with the lock, which it gives up while it waits for the proxy. */
static void ask_proxy(struct kw_poller *poller)
{
    KW_SCOPED_JSON(question) = poller->question;
    poller->question = NULL;
    pthread_mutex_unlock(&poller->lock);
    KW_SCOPED_JSON(explanation) = question ? explain(poller->proxy, question) : NULL;
    json_t *status = kw_poll_once(poller->proxy);
    pthread_mutex_lock(&poller->lock);
    json_decref(poller->status);
    poller->status = status;
    poller->answered_ms = kw_clock_us() / 1000;
    if (question && !poller->question)
        poller->explanation = json_incref(explanation);
}

static void *keep_asking(void *context)
{
    struct kw_poller *poller = context;
    pthread_mutex_lock(&poller->lock);
    for (bool first = true; !poller->stopping; first = false) {
        struct timespec due = after(poller->interval_ms);
        if (!poller->question && !first)
            pthread_cond_timedwait(&poller->wake, &poller->lock, &due);
        if (!poller->stopping)
            ask_proxy(poller);
    }
    pthread_mutex_unlock(&poller->lock);
    return NULL;
}

int kw_poller_start(struct kw_poller *poller, json_t *status)
{
    poller->status = status;
    poller->answered_ms = kw_clock_us() / 1000;
    pthread_mutex_init(&poller->lock, NULL);
    pthread_cond_init(&poller->wake, NULL);
    return pthread_create(&poller->thread, NULL, keep_asking, poller);
}

json_t *kw_poller_status(struct kw_poller *poller)
{
    pthread_mutex_lock(&poller->lock);
    bool fresh = kw_clock_us() / 1000 <= poller->answered_ms + poller->interval_ms + PATIENCE_MS;
    json_t *copy = fresh ? json_deep_copy(poller->status) : NULL;
    pthread_mutex_unlock(&poller->lock);
    return copy;
}

void kw_poller_ask(struct kw_poller *poller, const json_t *row)
{
    pthread_mutex_lock(&poller->lock);
    json_decref(poller->question);
    json_decref(poller->explanation);
    poller->question = json_deep_copy(row);
    poller->explanation = NULL;
    pthread_cond_signal(&poller->wake);
    pthread_mutex_unlock(&poller->lock);
}

json_t *kw_poller_take_explanation(struct kw_poller *poller)
{
    pthread_mutex_lock(&poller->lock);
    json_t *explanation = poller->explanation;
    poller->explanation = NULL;
    pthread_mutex_unlock(&poller->lock);
    return explanation;
}

bool kw_poller_stop(struct kw_poller *poller)
{
    pthread_mutex_lock(&poller->lock);
    poller->stopping = true;
    pthread_cond_signal(&poller->wake);
    pthread_mutex_unlock(&poller->lock);
    struct timespec due = after(STOP_MS);
    if (pthread_timedjoin_np(poller->thread, NULL, &due))
        return false;
    json_decref(poller->status);
    json_decref(poller->question);
    json_decref(poller->explanation);
    return true;
}

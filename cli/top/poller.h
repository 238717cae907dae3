/* Asks one proxy for its state, on a thread of its own, so that a silent proxy stalls nothing. */
#pragma once

#include "cli/remote.h"
#include "conf/json.h"

#include <pthread.h>

struct kw_poller {
    struct kw_remote *proxy;
    uint64_t interval_ms;
    pthread_t thread;

    pthread_mutex_t lock;
    pthread_cond_t wake;
    json_t *status; /* NULL after a failure */
    uint64_t answered_ms;
    json_t *question; /* the row of a key to explain */
    json_t *explanation;
    bool stopping;
};

/* Asks once, on the caller's thread. Returns the object that proxy/app/http/status_json.h
 * describes, or NULL after saying why. */
json_t *kw_poll_once(struct kw_remote *proxy);

/* Takes over `status`, the first one. Returns 0 or an errno. */
KW_MUST_CHECK int kw_poller_start(struct kw_poller *poller, json_t *status);

/* A copy of the latest, or NULL if the proxy has fallen silent. */
json_t *kw_poller_status(struct kw_poller *poller);

void kw_poller_ask(struct kw_poller *poller, const json_t *row);

/* The key's EXPLAIN as an object, once; NULL until it has come. */
json_t *kw_poller_take_explanation(struct kw_poller *poller);

/* Returns false if the thread is still waiting for its proxy. */
bool kw_poller_stop(struct kw_poller *poller);

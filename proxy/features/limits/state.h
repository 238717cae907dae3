/* What the limits keep for the process and for each worker. */
#pragma once

#include "policy/limits/estimates.h"
#include "policy/limits/growing_keys.h"
#include "policy/limits/offenders.h"
#include "policy/limits/rate.h"
#include "proxy/pipeline/request.h"

#include <pthread.h>

enum {
    KW_STUB_SECRET_SIZE = 16
};

struct kw_limits_shared {
    atomic_uint estimate_count __attribute__((aligned(64))); /* every SET reads this line */
    struct kw_estimates *estimates __attribute__((aligned(64)));
    struct kw_rates *rates;
    atomic_uint acl_changes, workers;
    char stub_secret[KW_STUB_SECRET_SIZE]; /* tells a stub (evict.h) from a client's value */

    pthread_mutex_t lock __attribute__((aligned(64))); /* for the rest */
    struct kw_offenders rejects, big_keys;
    uint64_t log_second, log_lines, unlogged;
};

/* Why the stage needs to see a command. */
enum kw_concern {
    KW_CONCERN_ASKS = 1 << 0, /* it may have to ask Redis first */
    KW_CONCERN_RUN = 1 << 1,
    KW_CONCERN_ESTIMATES = 1 << 2, /* it matters only while some key has an estimate */
    KW_CONCERN_SAMPLES = 1 << 3,   /* it only needs to be counted */
    KW_CONCERN_SCRIPT = 1 << 4,    /* it only needs to be timed now and then */
};

struct kw_limits {
    uint64_t least_size; /* a smaller command passes no limit on its values */
    struct kw_limits_shared *shared;
    uint8_t concerns[KW_CMD_COUNT];

    struct kw_worker *worker;
    struct kw_arguments arguments; /* of a call that is read again from its bytes */
    struct kw_sample *samples;     /* keys to measure, oldest first */
    struct kw_task sampling;
    unsigned sampling_now, replies_read, scripts_timed;
    struct kw_growing_keys growing;
};

static inline struct kw_scope kw_scope_of(const struct kw_client *client)
{
    return (struct kw_scope){client->worker->config->policy, client->db, kw_client_user(client)};
}

static inline struct kw_estimate *kw_pin_key(const struct kw_client *client, struct kw_str key)
{
    return kw_estimate_pin(client->worker->limits->shared->estimates, kw_key_id(client->db, key),
                           kw_now_ms(client->worker));
}

/* Takes a whole command off the front of *bytes. The call is good until the next use. */
bool kw_limits_parse(struct kw_worker *worker, struct kw_str *bytes, struct kw_call *call);

/* Answers the request with the breach's error. */
enum kw_verdict kw_limits_refuse(struct kw_request *request, const struct kw_breach *breach);

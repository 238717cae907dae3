/* What admission keeps for the process and for each worker. */
#pragma once

#include "policy/admission/estimates.h"
#include "policy/admission/offenders.h"
#include "policy/admission/rate.h"
#include "policy/admission/suspects.h"
#include "proxy/admission/stage.h"

#include <pthread.h>

enum {
    KW_STUB_SECRET_SIZE = 16
};

struct kw_admission_shared {
    atomic_uint estimate_count __attribute__((aligned(64))); /* every SET reads this line */
    struct kw_estimates *estimates __attribute__((aligned(64)));
    struct kw_rates *rates;
    atomic_uint acl_changes;
    char stub_secret[KW_STUB_SECRET_SIZE]; /* see evict.h */

    pthread_mutex_t lock __attribute__((aligned(64))); /* for the rest */
    struct kw_offenders rejects, big_keys;
    uint64_t log_second, log_lines, unlogged;
    unsigned workers;
};

struct kw_admission {
    struct kw_admission_summary summary;
    struct kw_worker *worker;
    struct kw_admission_shared *shared;
    struct kw_arguments arguments; /* of a call that is read again from its bytes */
    struct kw_buf changed;         /* a call with one argument replaced */
    struct kw_pool reservations;
    struct kw_unlink_rights *rights;
    struct kw_sample *samples; /* keys to measure, oldest first */
    struct kw_task sampling;
    unsigned sampling_now, replies_read, scripts_timed;
    struct kw_suspects suspects;
};

static inline struct kw_scope kw_scope_of(const struct kw_client *client)
{
    return (struct kw_scope){client->worker->config->policy, client->db, kw_client_user(client)};
}

static inline struct kw_estimates *kw_estimates_of(const struct kw_worker *worker)
{
    return worker->admission->shared->estimates;
}

/* Takes a whole command off the front of *bytes. The call is good until the next use. */
bool kw_admission_parse(struct kw_worker *worker, struct kw_str *bytes, struct kw_call *call);

/* A client's command that the proxy answers itself, after asking Redis or other workers. */
#pragma once

#include "proxy/session/session.h"

struct kw_errand;
typedef void kw_errand_fn(struct kw_errand *errand, struct kw_str reply);

/* Put it first in a larger struct to keep more. */
struct kw_errand {
    struct kw_waiter waiter; /* calls `then`; may be used for one command after another */
    kw_errand_fn *then;
    struct kw_client *client;
    struct kw_waiter *to;
    struct kw_call *call; /* a copy */
    bool holds;
    bool queued; /* in a transaction */
};

/* Returns `size` zeroed bytes with the errand at their start, or NULL after answering `to`. */
void *kw_errand_new(struct kw_client *client, const struct kw_call *call, struct kw_waiter *to,
                    size_t size, kw_errand_fn *then);

/* Makes the client's later commands wait for it. In a transaction they wait for EXEC, which then
 * runs on a link of the client's own. */
void kw_errand_hold(struct kw_errand *errand);

/* Sends a command as the client, or queues it in the transaction. */
void kw_errand_send(struct kw_errand *errand, const struct kw_str *argv, uint32_t argc);
#define KW_ERRAND_SEND(errand, ...) kw_errand_send(errand, KW_STRS(__VA_ARGS__))

/* Answers the client, and frees the errand. */
void kw_errand_finish(struct kw_errand *errand, struct kw_str reply);

/* Finishes with the reply if it is an error, and returns whether it was. */
bool kw_errand_failed(struct kw_errand *errand, struct kw_str reply);

/* A client's command that the proxy answers itself, after asking Redis or other workers. */
#pragma once

#include "proxy/conn/session/session.h"

struct kw_local_command;
typedef void kw_local_command_fn(struct kw_local_command *local, struct kw_str reply);

/* Put it first in a larger struct to keep more. */
struct kw_local_command {
    struct kw_waiter waiter; /* calls `then`; may be used for one command after another */
    kw_local_command_fn *then;
    struct kw_client *client;
    struct kw_waiter *to;
    struct kw_call *call; /* a copy */
    bool holds;
    bool queued; /* in a transaction */
};

/* Returns `size` zeroed bytes with the command at their start, or NULL after answering `to`. */
void *kw_local_command_new(struct kw_client *client, const struct kw_call *call,
                           struct kw_waiter *to, size_t size, kw_local_command_fn *then);

/* Makes the client's later commands wait for it. In a transaction they wait for EXEC, which then
 * runs on a dedicated link. */
void kw_local_command_hold(struct kw_local_command *local);

/* Both of these. */
void *kw_local_command_held(struct kw_client *client, const struct kw_call *call,
                            struct kw_waiter *to, size_t size, kw_local_command_fn *then);

/* Sends a command as the client, or queues it in the transaction. */
#define KW_LOCAL_COMMAND_SEND(local, ...) \
    kw_route_arguments((local)->client, KW_STRS(__VA_ARGS__), &(local)->waiter)

/* Sends `call` on the client's dedicated link, or on a Cluster on one to each primary. */
void kw_stateful_send(struct kw_local_command *local, const struct kw_call *call);

/* Answers the client, and frees the command. */
void kw_local_command_finish(struct kw_local_command *local, struct kw_str reply);

/* Finishes with the reply if it is an error, and returns whether it was. */
bool kw_local_command_failed(struct kw_local_command *local, struct kw_str reply);

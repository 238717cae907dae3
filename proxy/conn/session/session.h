/* Commands that concern the connection rather than the data. */
#pragma once

#include "proxy/conn/clients/client.h"

/* What few clients need. */
struct kw_session {
    struct kw_client *client;
    struct kw_buf verdict; /* the error that a client gets until it has logged in */
    uint64_t waited;       /* kw_node_bit of each node that it wrote to before its last WAIT */

    int watch_slot;
    struct kw_node *watch_node; /* NULL unless it watches */
    struct kw_waiter unwatched;
    bool watch_void; /* its keys turned out to be on two nodes */

    struct kw_subscribing *subscribing;
    struct kw_node *channels_node; /* on a Cluster, where its channels and patterns are */

    uint64_t redirect_id; /* the client that gets its invalidations */
    int64_t redirect_redis_id;
};

/* Made on first use. NULL if memory has run out. */
struct kw_session *kw_session_of(struct kw_client *client);
void kw_session_free(struct kw_client *client);

/* The pool of a new connection. NULL if memory has run out. */
struct kw_pool *kw_preauth_pool(struct kw_worker *worker);

/* Starts the check for a new or reset client, unless its AUTH is likely to make that needless. */
void kw_preauth_start(struct kw_client *client);

/* Holds the client until Redis has said whether it needs a password. */
void kw_preauth_check(struct kw_client *client);

/* Returns false if the command must be offered again. */
bool kw_preauth_run(struct kw_client *client, const struct kw_call *call);

/* Whether the call may go to the stages now. It may classify an unknown command. */
bool kw_session_ready(struct kw_client *client, struct kw_call *call);

/* A subscriber's link, if the call is one that goes there without passing the stages. */
struct kw_link *kw_session_bypass(struct kw_client *client, const struct kw_call *call);

/* Returns false for a call that turns out to be an ordinary one. */
bool kw_session_run(struct kw_client *client, const struct kw_call *call, struct kw_waiter *to);

typedef void kw_handler_fn(struct kw_client *client, const struct kw_call *call,
                           struct kw_waiter *to);

kw_handler_fn kw_run_login, kw_run_select, kw_run_reset;
kw_handler_fn kw_run_multi, kw_run_transaction_end, kw_run_watch, kw_run_unwatch;
kw_handler_fn kw_run_subscription, kw_run_blocking, kw_run_unblock, kw_run_wait, kw_run_out_of_band;
kw_handler_fn kw_run_tracking, kw_run_tracking_query, kw_run_caching, kw_run_stateful,
    kw_run_unknown;
kw_handler_fn kw_run_client_query, kw_run_client_set, kw_run_client_list;

/* Bracket a client's wait in Redis. */
void kw_blocking_begin(struct kw_client *client);
void kw_blocking_end(struct kw_client *client);

/* Ends a blocked client's wait as a timeout would. Call it again until that has happened. */
void kw_blocking_interrupt(struct kw_client *client);

/* Classifies a call that the table lacks, if Redis says that it works on data. Returns false,
 * with the client parked, while Redis is being asked. */
bool kw_learn(struct kw_client *client, struct kw_call *call);
void kw_learned_sweep(struct kw_worker *worker, bool all);

/* The slot of what the client watches, or KW_NO_SLOT. */
int kw_watch_slot(const struct kw_client *client);

/* Addresses a transaction to the node where the client watches. */
void kw_watch_direct(const struct kw_client *client, struct kw_backend_request *outbound);

/* Call when Redis has dropped the watches. */
void kw_watch_ended(struct kw_client *client);

/* Drops its watches, for a transaction that Redis never hears of. */
void kw_watch_cancel(struct kw_client *client);

/* Passes on a RESP3 push that is no pub/sub frame, such as an invalidation. */
void kw_tracking_push(struct kw_client *client, struct kw_str frame);

/* Whether Redis would take this as a client's name. */
bool kw_name_is_valid(struct kw_str name);

/* An empty one clears it. */
void kw_name_set(char **field, struct kw_str name);

#define KW_REPLY_BAD_NAME \
    KW_STR("-ERR Client names cannot contain spaces, newlines or special characters.\r\n")

/* No connection to Redis has this id, so a command about it checks a right and does nothing. */
#define KW_NOBODY KW_STR("9223372036854775807")

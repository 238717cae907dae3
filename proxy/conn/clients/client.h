/* One application connection. */
#pragma once

#include "protocol/commands/command.h"
#include "proxy/conn/links/route.h"
#include "proxy/features/storage/split/order.h"

enum kw_standing {
    KW_UNCHECKED, /* Redis has yet to say whether it needs a password */
    KW_DENIED,
    KW_LOGGED_IN
};

enum kw_reply_mode {
    KW_REPLY_ON,
    KW_REPLY_OFF,
    KW_REPLY_SKIP_NEXT,
    KW_REPLY_SKIP
};

enum {
    KW_ADDRESS_SIZE = 56
};

/* Clients that wait for the same thing. Zero it first. */
struct kw_parked {
    struct kw_client *first, *last;
};

/* See flight.h. */
struct kw_flight {
    uint32_t window; /* commands whose replies fit a round */
    uint32_t limit;  /* commands in this round */
    uint32_t commands;
    size_t bytes, reply_bytes;
    uint8_t track; /* one that it has borrowed, or 0 */
    bool derailed; /* Redis would not take a link for it */
};

/* What keeps a client's commands in order on their way to Redis. */
struct kw_order {
    uint32_t in_flight; /* in-flight entries on links */
    uint8_t track;      /* that they are on */
    bool has_slots;     /* one of them could be redirected */
    bool wants_input;   /* see kw_order_take_input */
    uint64_t epoch;     /* the backend's, when they were sent */
    uint64_t stamp;     /* of the latest */
    uint64_t stuck_on;  /* the batch of a link whose in-flight entries cannot leave it */
    uint64_t guard_reads,
        guard_writes;          /* slots, folded, with an in-flight entry that may bounce alone */
    struct kw_backlog backlog; /* what must wait for those in flight */
    struct kw_task replay;
};

/* Why a client holds links of its own. */
struct kw_pins {
    bool watching, tracking, monitoring, redirect_target;
    bool sticky;      /* it changed something that only RESET or closing undoes */
    bool transacting; /* Redis has had its MULTI there, and has not answered its EXEC */
    bool blocked;
};

struct kw_client {
    struct kw_worker *worker;
    struct kw_pool *pool;     /* login, db and protocol */
    struct kw_link *own;      /* at most one for each node, by next_peer */
    struct kw_link *run_link; /* where its latest commands can be added to */
    struct kw_transaction *transaction;
    struct kw_queued *queuing;  /* the command of that transaction which is passing the stages */
    struct kw_request *request; /* the command at the head of its input, while a stage waits */
    struct kw_barrier *barriers;
    struct kw_place *places, *last_place; /* replies owed, after the direct ones */
    struct kw_gap *gaps; /* direct replies that a stage has taken; all output waits behind them */
    uint32_t direct;     /* replies that go from one link straight to `out` */
    uint32_t pending;    /* direct replies and places */
    uint32_t holds;
    uint32_t db; /* the pool's, or the one that a queued SELECT names */
    enum kw_standing standing;
    enum kw_reply_mode reply_mode;
    uint64_t wrote; /* kw_node_bit of each node that it has written to since its last WAIT */
    bool doubted;   /* one of those has been lost since */
    bool stalled;   /* it has commands to dispatch once replies come */
    bool at_eof;    /* it will send no more */
    bool deaf;      /* replies are dropped */
    bool finishing; /* nothing more is dispatched; it closes after its replies */
    bool lost;      /* finishing because Redis went away */
    bool closed;
    bool discarding; /* the rest of a refused command is arriving */
    bool remote;     /* not on loopback or a unix socket */
    bool local_socket;
    bool pauses_links; /* a link, or its backlog, waits until it has read more itself */
    bool lingering;    /* all is written, and its end of the connection has yet to close */
    const struct kw_command *last_command;

    struct kw_flight flight;
    struct kw_order order;
    struct kw_socket *socket;
    struct kw_buf in, out;
    size_t held_bytes;      /* replies that wait in places */
    struct kw_str upcoming; /* in `ready` and `run`: its input from the call in hand on */
    struct kw_framer framer;
    size_t judged;   /* size of the unfinished command when admission last saw it */
    size_t dropping; /* bytes still to arrive of a value that is thrown away */
    struct kw_task resume, write;
    struct kw_client *next_parked;

    struct kw_pins pins;
    struct kw_session *session;      /* rarely needed state; may be NULL */
    uint32_t refs;                   /* keep the memory valid, and no more */
    struct kw_pending_check *limits; /* see kw_limits_leave */
    struct kw_split_order split;
    struct kw_waiter no_place; /* stands in when memory has run out */
    struct kw_hot_client *hot; /* the hot stage's; given to free() with the client */

    uint64_t id;
    uint64_t connected_ms, active_ms;
    char *name, *library, *library_version; /* printable ASCII without spaces, or NULL */
    char address[KW_ADDRESS_SIZE];
    UT_hash_handle hh;
};

/* Its connection has gone, so no reply will reach it. */
static inline bool kw_client_is_closed(const struct kw_client *client)
{
    return client->closed;
}

/* Whether it has sent WATCH, or CLIENT TRACKING ON. */
static inline bool kw_client_is_watching(const struct kw_client *client)
{
    return client->pins.watching;
}

static inline bool kw_client_is_tracking(const struct kw_client *client)
{
    return client->pins.tracking;
}

static inline struct kw_str kw_client_user(const struct kw_client *client)
{
    return client->pool->login->user;
}

static inline int kw_client_resp(const struct kw_client *client)
{
    return (int)client->pool->resp;
}

static inline const struct kw_rule *kw_client_rule(const struct kw_client *client,
                                                   struct kw_str key)
{
    const struct kw_policy *policy = client->worker->config->policy;
    return policy->uniform ? policy->rules
                           : kw_policy_search(policy, key, client->db, kw_client_user(client));
}

/* Whether every earlier command has its reply. In a transaction that is each one's QUEUED. */
static inline bool kw_client_idle(const struct kw_client *client)
{
    return !client->pending && !client->order.in_flight && !client->order.backlog.first;
}

/* Whether nothing depends on which connection its reads reach Redis by: no transaction, WATCH,
 * tracking or the like. */
static inline bool kw_client_is_plain(const struct kw_client *client)
{
    return !client->own && !client->transaction;
}

/* Returns `to`, or for NULL the next place in the client's order of replies. If memory has run out
 * the client is closed and gets a waiter that ignores the reply, but keeps it valid. */
struct kw_waiter *kw_client_reply_slot(struct kw_client *client, struct kw_waiter *to);

/* Gives `to` a reply now. */
void kw_client_answer(struct kw_client *client, struct kw_waiter *to, struct kw_str reply);

/* A held client dispatches nothing, and stays valid even if its connection closes. Holds nest. */
static inline void kw_client_hold(struct kw_client *client)
{
    client->holds++;
}

void kw_client_release(struct kw_client *client);

/* Holds the client until kw_parked_release. A client is parked in one list at a time, so do this
 * only in a `ready` that then says no. */
void kw_client_park(struct kw_client *client, struct kw_parked *list);
void kw_parked_release(struct kw_parked *list);

/* Closes the connection once the replies that it is owed have been written. */
void kw_client_finish(struct kw_client *client);

/* Closes it now. The memory stays valid while it is held or owed a reply, and for this turn. */
void kw_client_close(struct kw_client *client);

struct kw_client *kw_client_find(struct kw_worker *worker, uint64_t id);

/* Speaks as another pool from now on. The client must be idle. */
void kw_client_switch(struct kw_client *client, struct kw_pool *pool);

/* Takes over an accepted socket, already counted in the server's client_count. */
void kw_client_adopt(struct kw_worker *worker, int fd, const struct sockaddr_storage *peer,
                     bool tls);

/* The address that it connected to. */
void kw_client_local_address(const struct kw_client *client, char text[KW_ADDRESS_SIZE]);

void kw_clients_tick(struct kw_worker *worker);

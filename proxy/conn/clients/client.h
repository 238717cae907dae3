/* One application's connection to the proxy: its state, its input and the replies it is owed. */
#pragma once

#include "protocol/commands/command.h"
#include "proxy/conn/clients/barrier.h"
#include "proxy/conn/links/route.h"

/* A client only moves down this list, and only in client.c's set_state. */
enum kw_client_state {
    KW_CLIENT_OPEN,
    KW_CLIENT_FINISHING, /* its input is ignored; it closes after the replies that it is owed */
    KW_CLIENT_LOST,      /* the same, but commands that are on no link yet fail unsent */
    KW_CLIENT_LINGERING, /* all is written; waiting for the peer to close its end */
    KW_CLIENT_CLOSED     /* freed once nothing refers to it */
};

enum kw_auth_state {
    KW_AUTH_UNCHECKED, /* Redis has yet to say whether it needs a password */
    KW_AUTH_DENIED,
    KW_AUTH_OK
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

/* How much it may have in flight; see window.h. */
struct kw_send_window {
    uint32_t size;  /* commands whose replies fit a round */
    uint32_t limit; /* commands in this round */
    uint32_t commands;
    size_t bytes, reply_bytes;
    uint8_t group;      /* the link group that it has borrowed, or 0 */
    bool group_refused; /* Redis would not take a link for that group */
};

/* Its commands on their way to Redis; see links/order.h. */
struct kw_order {
    uint32_t in_flight; /* entries on links */
    uint8_t group;      /* of those links */
    bool has_slots;     /* a Cluster could redirect one of them */
    bool wants_input;   /* see kw_order_take_input */
    uint64_t epoch;     /* the backend's, when they were sent */
    uint64_t stamp;     /* of the latest */
    uint64_t stuck_on;  /* the batch of a failing link that its entries cannot leave */
    uint64_t guard_reads, guard_writes; /* bits for the slots of those that may get TRYAGAIN */
    struct kw_backlog backlog;          /* what must wait for those in flight */
    struct kw_barrier barrier;          /* up while there is a backlog */
    struct kw_task send_backlog;
};

/* What its commands have left on its dedicated links, which it must therefore keep. */
struct kw_modes {
    bool watching, tracking, monitoring, redirect_target, blocked;
    bool irreversible; /* something that only RESET or closing undoes */
    bool in_multi;     /* Redis has had its MULTI, and has not answered its EXEC */
};

/* How far its input has been worked off; see pipeline/input.c. */
struct kw_input {
    bool stalled;     /* commands wait in `in` */
    bool at_eof;      /* the peer will send no more */
    bool discarding;  /* the rest of a refused command is arriving */
    size_t inspected; /* size of the unfinished command when the stages last saw it */
    size_t dropping;  /* bytes still to arrive of a value that is thrown away */
    struct kw_framer framer;
};

struct kw_client {
    struct kw_worker *worker;
    struct kw_socket *socket; /* NULL once it is closed */
    enum kw_client_state state;
    uint32_t refs; /* keep the memory valid, and no more */
    struct kw_task resume, write;

    /* Commands */
    struct kw_buf in;
    struct kw_input input;
    struct kw_str upcoming;     /* during a stage's hooks: `in` from the call in hand on */
    struct kw_request *request; /* the command at the head of `in`, once a stage wants it */
    struct kw_send_window window;

    /* Order (barrier.h) and routing */
    struct kw_barrier *barriers, hold;
    uint32_t holds;
    struct kw_client *prev_parked, *next_parked;
    struct kw_order order;
    struct kw_link *run_link;  /* where its latest commands can be added to */
    struct kw_link *dedicated; /* its dedicated links: at most one for each node, by next_peer */

    /* Replies (replies.h) */
    struct kw_buf out;
    uint32_t pending;    /* all that it is owed: direct replies, gaps and slots */
    uint32_t direct;     /* replies that go from one link straight to `out` */
    struct kw_gap *gaps; /* direct replies that a stage has taken; all output waits behind them */
    struct kw_reply_slot *reply_slots, *last_slot; /* the replies after the direct ones */
    struct kw_waiter no_slot; /* stands in for a slot when memory has run out */
    size_t held_bytes;        /* of replies that wait in gaps and slots */
    enum kw_reply_mode reply_mode;
    bool drops_replies; /* its socket has failed, or it is not to get them */
    bool pauses_links;  /* a link, or its backlog, waits until it has read more of `out` */

    /* Session */
    enum kw_auth_state auth;
    uint32_t db;          /* the pool's, or the one that a queued SELECT names */
    struct kw_pool *pool; /* login, db and protocol */
    struct kw_transaction *transaction;
    struct kw_queued *queuing;  /* the command of that transaction which is passing the stages */
    struct kw_session *session; /* rarely needed state; may be NULL */
    struct kw_modes modes;
    bool writes_in_doubt; /* a node in `wrote` may have lost those writes */
    uint64_t wrote;       /* kw_node_bit of each node that it has written to since its last WAIT */

    /* Each feature's own */
    struct kw_split_client *split;
    struct kw_limits_client *limits;
    struct kw_hot_client *hot; /* the hot stage's; given to free() with the client */

    /* For CLIENT LIST */
    bool local_socket, remote; /* remote: on neither loopback nor a unix socket */
    const struct kw_command *last_command;
    uint64_t id;
    uint64_t connected_ms, active_ms;
    char *name, *library, *library_version; /* printable ASCII without spaces, or NULL */
    char address[KW_ADDRESS_SIZE];
    UT_hash_handle hh;
};

/* Its connection has gone, so no reply will reach it. */
static inline bool kw_client_is_closed(const struct kw_client *client)
{
    return client->state == KW_CLIENT_CLOSED;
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
    return !client->dedicated && !client->transaction;
}

/* Returns `to`, or for NULL a slot for the client's next reply. If memory has run out
 * the client is closed and gets a waiter that ignores the reply, but keeps it valid. */
struct kw_waiter *kw_client_reply_slot(struct kw_client *client, struct kw_waiter *to);

/* Gives `to` a reply now. */
void kw_client_answer(struct kw_client *client, struct kw_waiter *to, struct kw_str reply);

/* Closes the connection once the replies that it is owed have been written. */
void kw_client_finish(struct kw_client *client);

/* Closes it now. The memory stays valid while it is held or owed a reply, and for this turn. */
void kw_client_close(struct kw_client *client);

struct kw_client *kw_client_find(struct kw_worker *worker, uint64_t id);

/* Uses another login, db or protocol from now on. The client must be idle. */
void kw_client_switch(struct kw_client *client, struct kw_pool *pool);

/* Takes over an accepted socket, already counted in the server's client_count. */
void kw_client_adopt(struct kw_worker *worker, int fd, const struct sockaddr_storage *peer,
                     bool tls);

/* The address that it connected to. */
void kw_client_local_address(const struct kw_client *client, char text[KW_ADDRESS_SIZE]);

/* Call once it has dispatched what it can: reads on, or moves towards closing. */
void kw_client_settle(struct kw_client *client);

void kw_clients_tick(struct kw_worker *worker);

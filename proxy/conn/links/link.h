/* One connection to Redis, and the commands that wait for its replies.
 *
 * New commands gather in an unsent batch, which goes out as one write (batching.h).
 *
 *   out:  | sent, awaiting replies | unsent batch |
 *         ^ first                  ^ unsent        last ^
 */
#pragma once

#include "protocol/reply.h"
#include "proxy/conn/links/backend.h"
#include "proxy/conn/links/pool.h"
#include "proxy/runtime/waiter.h"

/* Whoever has a link to itself: a client, or a part of the proxy. */
struct kw_link_owner {
    /* Sees each whole frame first, and returns true to take it: a push, a message. */
    bool (*frame)(struct kw_link *link, struct kw_str frame);
    /* The link failed, or the proxy is stopping. Forget the link; its waiters are called next. */
    void (*lost)(struct kw_link *link);
};

enum kw_link_state {
    KW_LINK_CONNECTING,
    KW_LINK_GREETING,
    KW_LINK_READY,
    KW_LINK_CLOSED /* the memory stays valid until the end of the turn */
};

enum kw_link_use {
    KW_LINK_SHARED,
    KW_LINK_RETIRED, /* was shared, and is finishing what it has */
    KW_LINK_SPARE,
    KW_LINK_OWNED
};

/* What Redis has confirmed on a dedicated link. */
struct kw_link_subscriptions {
    int64_t channels, patterns, shards;
};

/* What becomes of a reply that has a waiter, as it arrives. */
enum kw_reply_handling {
    KW_REPLY_KEPT,
    KW_REPLY_PASSED, /* to the client: it is large, and the waiter would not have changed it */
    KW_REPLY_DROPPED
};

struct kw_link_pace {
    uint64_t sent_us;
    uint64_t heard_us;    /* when it last read, or began to wait */
    uint64_t quickest_us; /* of its round trips; 0 before the first */
    uint64_t crowded_until_us;
    size_t heard_bytes; /* since the last batch left */
    bool timing;        /* the next read ends a round trip */
};

/* See proof.h. */
struct kw_link_proofs {
    struct kw_waiter trial; /* of ECHO */
    bool tried, echoes;
    bool doubted;    /* an ECHO may have been refused, so the input is kept until that is settled */
    size_t searched; /* bytes of that input */
    bool surplus;    /* the first in-flight entry got more replies than it has commands */
    bool garbled;    /* or something that is no reply */
};

struct kw_link {
    struct kw_buf out;
    struct kw_inflight *first, *unsent, *last;
    struct kw_client *run_client; /* whose run `last` is, while that can still grow */
    struct kw_worker *worker;
    struct kw_pool *pool; /* NULL for a link that sends no greeting */
    struct kw_node *node;
    enum kw_link_state state;
    enum kw_link_use use;
    uint8_t group;

    uint64_t batch;              /* names the unsent batch; unique on this worker */
    struct kw_tasks before_send; /* run once, just before that batch goes or is given up */
    uint32_t gap_us;             /* least time between batches, while all in this one agree */
    uint32_t batch_flags;        /* of the in-flight entries that were put in it */
    struct kw_link_pace pace;
    uint64_t progress_ms; /* when it last read, or began to wait */
    size_t sealed;        /* bytes of `out` in batches that were let go */
    size_t written;
    struct kw_task write;

    struct kw_buf in, gathered;
    struct kw_scanner scanner;
    size_t scanned; /* bytes of the reply in hand */
    enum kw_reply_handling handling;
    size_t passed; /* bytes of it that have been passed on or dropped */
    bool relaying; /* it is a run's, whose client has been given `scanned` bytes */
    bool marked;   /* it has a string with KW_STRING_MARK, so the rest of it is kept whole */
    struct kw_scanner rest; /* where that rest starts; zeroed if nothing has been passed on */
    char head[16];          /* its first bytes, once they have been passed on */
    struct kw_link_proofs proofs;

    struct kw_socket *socket;
    struct kw_dial *dial;
    struct kw_buf greeting;
    uint32_t greeting_replies;
    struct kw_buf hello;           /* the reply to that, until the link is established */
    struct kw_member_check *check; /* while another link finds out who has answered */
    bool asked_id;                 /* the greeting ends with CLUSTER MYID */
    bool out_of_band;              /* its command is one that a busy Redis takes */
    uint64_t opened_ms;
    int64_t redis_id;             /* its CLIENT ID on the node */
    bool established;             /* Redis has accepted its login */
    bool dirty;                   /* it holds state that its next user must not meet */
    bool half_closing;            /* shut the sending side once all is written */
    bool blocking;                /* it waits in a blocking command, so no timeout applies */
    bool ex_primary;              /* its node has stopped being a primary */
    struct kw_client *paused_for; /* it is not read, as all that it awaits is for this client */
    uint64_t visited;             /* by a walk over all links */
    struct kw_task timer;

    const struct kw_link_owner *owner;
    void *context; /* the owner's */
    struct kw_link_subscriptions subscriptions;
    struct kw_link *prev, *next; /* among the worker's */
    struct kw_link *prev_peer,
        *next_peer; /* among a login's spares, or a client's dedicated links */
};

/* Opens a private link. Commands can be sent at once; they wait for the connection, for at most
 * connect-timeout. It never reconnects once established. Returns NULL if that fails at once. */
struct kw_link *kw_link_open(struct kw_pool *pool, struct kw_node *node,
                             const struct kw_link_owner *owner, void *context);

/* Calls its waiters, and not the owner's `lost`. */
void kw_link_close(struct kw_link *link);

/* An owner whose context is the variable that holds the link, and is cleared when that is lost. */
extern const struct kw_link_owner kw_link_variable;

/* Clears such a variable, and closes the link if there was one. */
void kw_link_clear(struct kw_link **variable);

/* Sends `replies` commands on this very link, following no redirect. The waiter gets their replies
 * end to end, or one error. Name the client (or NULL) if they count among its commands, and then
 * take the link from kw_route_link. */
void kw_link_send(struct kw_link *link, struct kw_client *client, struct kw_str bytes,
                  uint32_t replies, struct kw_waiter *waiter);

/* One worker's view of Redis: its nodes and, on a Cluster, which one has each slot. */
#pragma once

#include "proxy/runtime/waiter.h"
#include "proxy/runtime/worker.h"

/* Lives as long as its worker. Another worker has its own, with the same name. */
struct kw_node {
    struct kw_worker *worker;
    struct kw_address address; /* empty for a primary that no Sentinel has named yet */
    char *name;                /* host:port, [host]:port or a path */
    uint32_t index;            /* in the backend's `nodes` */
    uint32_t slots;            /* how many it serves; 0 off a Cluster */
    uint16_t first_slot;
    struct kw_node *replica_of; /* known on a Cluster only */
    bool down;                  /* the last attempt to connect failed */
    bool foreign;               /* the server at its address is not in the Cluster */
    struct kw_link *check_link; /* see member_check.h */
    struct kw_waiter recheck;   /* for the answer on that link to who it is now */
    bool rechecking, asked_map;
    bool serving; /* it had slots when the map was last read, or has been given some since */
    uint64_t suspect_until_ms; /* it is slow, so the map is read from another */
    unsigned attempts;         /* to connect */
    uint64_t logged_ms;        /* when trouble with it was last logged */
};

/* In-flight entries that are on no link, oldest first. */
struct kw_backlog {
    struct kw_inflight *first, *last;
};

struct kw_backend {
    struct kw_worker *worker;
    bool clustered;
    bool greeted; /* some node has answered, so `clustered` and `version` are known */

    /* Moves when a command would now take another link than before. A client with commands in
     * flight waits for them before it follows. */
    uint64_t epoch;
    uint64_t stamp; /* orders everything that this worker sends */

    struct kw_node *primary; /* on a Cluster, the one for commands without a key */
    struct kw_node **owners; /* of each slot, on a Cluster; may hold NULL */
    struct kw_node **nodes;
    uint32_t node_count;
    uint32_t version; /* major * 10,000 + minor * 100 + patch, as HELLO gives it */

    struct kw_login *own_login, *logins;
    struct kw_pool *pools;
    struct kw_link *links;
    struct kw_link *replying; /* the link whose reply a waiter is being handed, or NULL */
    struct kw_link *holding;  /* a shared link that has had to hold commands back in this turn */
    struct kw_link *latest;   /* to have sent or read in this turn */
    struct kw_topology *topology;
    struct kw_sentinels *sentinels;
    struct kw_leader *leaders;
    struct kw_backlog backlog; /* in-flight entries of no client, waiting to be sent again */
    struct kw_task resend;
    bool renewing;         /* the primary's links, at the next second */
    uint32_t lent_groups;  /* as bits */
    uint32_t retired;      /* links */
    struct kw_buf noticed; /* a command whose reply the stages are being told of */
};

enum {
    KW_NO_SLOT = -1
};

/* For a set of nodes that may hold more than was put in it. */
static inline uint64_t kw_node_bit(const struct kw_node *node)
{
    return (uint64_t)1 << node->index % 64;
}

/* The node for a slot, or for KW_NO_SLOT. Never NULL. */
struct kw_node *kw_backend_node(const struct kw_worker *worker, int slot);

/* A key's slot on a Cluster, and otherwise KW_NO_SLOT. */
int kw_backend_slot(const struct kw_worker *worker, struct kw_str key);

/* The primary after `previous`, or the first for NULL. */
struct kw_node *kw_backend_next_primary(const struct kw_worker *worker,
                                        const struct kw_node *previous);

/* Finds or adds a node: a replica, say. Returns NULL if memory has run out. */
struct kw_node *kw_backend_find(struct kw_worker *worker, struct kw_str host, int port);

/* The same, but NULL for a node that is new. */
struct kw_node *kw_backend_known(const struct kw_worker *worker, struct kw_str host, int port);

/* Sends commands without a key elsewhere from now on. */
void kw_backend_set_primary(struct kw_worker *worker, struct kw_node *node);

/* Links report here. `hello` is a node's reply to HELLO on a link of that login. */
void kw_backend_greeted(struct kw_worker *worker, struct kw_login *login, struct kw_str hello);
void kw_backend_trouble(struct kw_worker *worker, struct kw_node *node, const char *reason);
void kw_backend_reached(struct kw_worker *worker, struct kw_node *node);

/* Call on a READONLY error. Managed services fail over by pointing the name at another server, and
 * leave the old one running as a replica. */
void kw_backend_demoted(struct kw_worker *worker, struct kw_node *node);

KW_MUST_CHECK int kw_sentinels_start(struct kw_worker *worker);
void kw_sentinels_tick(struct kw_worker *worker); /* does nothing without Sentinels */

KW_MUST_CHECK int kw_backend_start(struct kw_worker *worker);
void kw_backend_reconfigure(struct kw_worker *worker);
void kw_backend_tick(struct kw_worker *worker);
void kw_backend_stop(struct kw_worker *worker);

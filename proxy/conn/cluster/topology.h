/* A Cluster's slot map. Each worker reads its own, one request at a time, however many redirects
 * ask for it. Off a Cluster these do nothing. */
#pragma once

#include "proxy/conn/links/backend.h"
#include "proxy/conn/links/pool.h"

/* Call when a node says that it is in a Cluster. A proxy without a login of its own reads the map
 * with the one that has just worked. */
void kw_topology_start(struct kw_worker *worker, struct kw_login *login);

/* Whether it is unknown what the backend is, or its map has never been read. */
bool kw_topology_is_wanted(const struct kw_worker *worker);

#define KW_ASK_SLOT_MAP KW_STR("*2\r\n$7\r\nclusteR\r\n$5\r\nSLOTS\r\n")

/* The pool that reads the map, or would if it were for this login. NULL if memory has run out. */
struct kw_pool *kw_topology_pool(struct kw_login *login);

/* Whether this worker has no login that is known to be allowed to read it. */
bool kw_topology_is_denied(const struct kw_worker *worker);

/* If the first map is being read, queues the task for when that ends and returns true. */
bool kw_topology_wait(struct kw_worker *worker, struct kw_task *task);

/* Has the map read again soon, and from another node than `suspect`, which may be NULL. */
void kw_topology_doubt(struct kw_worker *worker, struct kw_node *suspect);

static inline bool kw_node_is_healthy(const struct kw_worker *worker, const struct kw_node *node)
{
    return !node->down && kw_now_ms(worker) >= node->suspect_until_ms;
}

/* Records what a MOVED has said. */
void kw_topology_move(struct kw_worker *worker, int slot, struct kw_node *owner);

/* The node at an address as `source` gave it: without a host, it means its own. NULL if it is
 * malformed, or is new and `may_add` is false. */
struct kw_node *kw_topology_node(struct kw_worker *worker, const struct kw_node *source,
                                 struct kw_str host, int64_t port, bool may_add);

void kw_topology_tick(struct kw_worker *worker);
void kw_topology_stop(struct kw_worker *worker);

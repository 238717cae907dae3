/* Who belongs to the Cluster. An address can pass from a dead node to any other server, so a node
 * is known by its id: those in the latest slot map, which all workers share. The first map that the
 * process reads decides which Cluster it serves. */
#pragma once

#include "proxy/conn/links/backend.h"
#include "proxy/runtime/server.h"

/* The nodes in a reply to CLUSTER SLOTS, once for each range. Set `ranges` and zero the rest. */
struct kw_map_walk {
    struct kw_str ranges, nodes, host, id;
    int64_t port, first, last; /* first and last slot of the range */
    bool primary;
};

bool kw_map_next_node(struct kw_map_walk *walk);

/* Whether a map has been read, so that nodes can be checked. */
bool kw_members_known(struct kw_server *server);
bool kw_members_include(struct kw_server *server, struct kw_str id);

/* Takes the ids from the ranges of a node's CLUSTER SLOTS. Returns false, with nothing changed, if
 * that map is another Cluster's. */
bool kw_members_update(struct kw_worker *worker, const struct kw_node *source,
                       struct kw_str ranges);

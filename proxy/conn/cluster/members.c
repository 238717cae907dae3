#include "proxy/conn/cluster/members.h"

#include "proxy/conn/cluster/topology.h"
#include "proxy/runtime/log.h"

bool kw_map_next_node(struct kw_map_walk *walk)
{
    struct kw_value node = kw_value_next(&walk->nodes);
    walk->primary = !node.type;
    while (!node.type) {
        struct kw_value range = kw_value_next(&walk->ranges);
        if (!range.type)
            return false;
        walk->nodes = range.items;
        walk->first = kw_value_next(&walk->nodes).number;
        walk->last = kw_value_next(&walk->nodes).number;
        node = kw_value_next(&walk->nodes);
    }
    walk->host = kw_value_next(&node.items).text;
    walk->port = kw_value_next(&node.items).number;
    walk->id = kw_value_next(&node.items).text;
    return true;
}

/* Ids are kept as hashes. */
static bool holds(const struct kw_buf *ids, struct kw_str id)
{
    const uint64_t *known = (const uint64_t *)ids->data, wanted = kw_hash(id);
    for (size_t i = 0; i < kw_buf_len(ids) / sizeof wanted; i++)
        if (known[i] == wanted)
            return true;
    return false;
}

bool kw_members_known(struct kw_server *server)
{
    pthread_mutex_lock(&server->members.lock);
    bool known = kw_buf_len(&server->members.ids);
    pthread_mutex_unlock(&server->members.lock);
    return known;
}

bool kw_members_include(struct kw_server *server, struct kw_str id)
{
    pthread_mutex_lock(&server->members.lock);
    bool included = holds(&server->members.ids, id);
    pthread_mutex_unlock(&server->members.lock);
    return included;
}

static bool lists(struct kw_worker *worker, const struct kw_node *source, struct kw_str ranges,
                  const struct kw_node *node)
{
    for (struct kw_map_walk walk = {.ranges = ranges}; kw_map_next_node(&walk);)
        if (kw_topology_node(worker, source, walk.host, walk.port, false) == node)
            return true;
    return false;
}

/* A Cluster that was built anew has none of the old ids. It is told from a neighbour that was given
 * some freed addresses by having those of all the old primaries, with no old replica left. */
static bool was_recreated(struct kw_worker *worker, const struct kw_node *source,
                          struct kw_str ranges)
{
    uint32_t primaries = 0;
    for (uint32_t i = 0; i < worker->backend->node_count; i++) {
        const struct kw_node *node = worker->backend->nodes[i];
        primaries += node->slots > 0;
        if ((node->slots || (node->replica_of && !node->down)) &&
            !lists(worker, source, ranges, node))
            return false;
    }
    /* One address is too easily had by chance, unless it is all that the new Cluster has. */
    for (struct kw_map_walk walk = {.ranges = ranges}; primaries == 1 && kw_map_next_node(&walk);) {
        const struct kw_node *node = kw_topology_node(worker, source, walk.host, walk.port, false);
        if (walk.primary && !(node && node->slots))
            return false;
    }
    return primaries;
}

bool kw_members_update(struct kw_worker *worker, const struct kw_node *source, struct kw_str ranges)
{
    struct kw_members *members = &worker->server->members;
    KW_SCOPED_BUF(ids);
    bool shares_one = false;
    pthread_mutex_lock(&members->lock);
    for (struct kw_map_walk walk = {.ranges = ranges}; kw_map_next_node(&walk);) {
        if (!walk.id.len || holds(&ids, walk.id))
            continue;
        uint64_t hash = kw_hash(walk.id);
        kw_buf_add(&ids, (struct kw_str){(const char *)&hash, sizeof hash});
        shares_one = shares_one || holds(&members->ids, walk.id);
    }
    bool ours = shares_one || !kw_buf_len(&members->ids);
    bool recreated = !ours && was_recreated(worker, source, ranges);
    if ((ours || recreated) && !ids.failed) {
        struct kw_buf old = members->ids;
        members->ids = ids;
        ids = old;
    }
    pthread_mutex_unlock(&members->lock);
    if (recreated)
        kw_log(KW_LOG_WARNING, "a new Cluster has the addresses of the old one, and is served now");
    return ours || recreated;
}

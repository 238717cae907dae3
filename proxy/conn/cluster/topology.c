#include "proxy/conn/cluster/topology.h"

#include "protocol/slot.h"
#include "proxy/conn/cluster/members.h"
#include "proxy/conn/links/link_life.h"
#include "proxy/runtime/log.h"

enum {
    EVERY_MS = 2000,
    DOUBTED_EVERY_MS = 50,
    PATIENCE_MS = 300,
    SUSPECT_FOR_MS = 1500,
    LONGEST_HOST = 255
};

struct kw_topology {
    struct kw_worker *worker;
    struct kw_login *borrowed;
    struct kw_link *link;
    struct kw_waiter waiter;
    struct kw_tasks waiting;
    bool asking, doubted, read_once, complained, denied;
    uint64_t asked_ms;
    uint32_t turn, failures;
    struct kw_node *owners[KW_SLOTS];
};

struct kw_node *kw_topology_node(struct kw_worker *worker, const struct kw_node *source,
                                 struct kw_str host, int64_t port, bool may_add)
{
    if (!host.len || kw_str_is(host, "?"))
        host = kw_str_of(source->address.host ? source->address.host : "127.0.0.1");
    if (port <= 0 || port > UINT16_MAX || host.len > LONGEST_HOST || memchr(host.ptr, 0, host.len))
        return NULL;
    return may_add ? kw_backend_find(worker, host, (int)port)
                   : kw_backend_known(worker, host, (int)port);
}

/* The healthy primary with the lowest slot, so that all workers and proxies choose alike. */
static void choose_primary(struct kw_worker *worker)
{
    struct kw_node *best = NULL;
    for (struct kw_node *node = NULL; (node = kw_backend_next_primary(worker, node));)
        if (kw_node_is_healthy(worker, node) && (!best || node->first_slot < best->first_slot))
            best = node;
    if (best)
        kw_backend_set_primary(worker, best);
}

static void count_slots(struct kw_topology *topology)
{
    struct kw_backend *backend = topology->worker->backend;
    for (uint32_t i = 0; i < backend->node_count; i++)
        backend->nodes[i]->slots = 0;
    for (int slot = KW_SLOTS - 1; slot >= 0; slot--) {
        struct kw_node *owner = topology->owners[slot];
        if (owner) {
            owner->slots++;
            owner->first_slot = (uint16_t)slot;
        }
    }
}

static bool assign(struct kw_topology *topology, int slot, struct kw_node *owner)
{
    if (topology->owners[slot] == owner)
        return false;
    topology->owners[slot] = owner;
    topology->worker->backend->epoch++;
    owner->serving = true;
    return true;
}

void kw_topology_move(struct kw_worker *worker, int slot, struct kw_node *owner)
{
    struct kw_topology *topology = worker->backend->topology;
    if (assign(topology, slot, owner))
        count_slots(topology);
    topology->doubted = true;
}

static void take_map(struct kw_topology *topology, const struct kw_node *source,
                     struct kw_str ranges)
{
    struct kw_worker *worker = topology->worker;
    struct kw_backend *backend = worker->backend;
    bool changed = false;
    for (uint32_t i = 0; i < backend->node_count; i++)
        backend->nodes[i]->replica_of = NULL;
    struct kw_node *owner = NULL;
    for (struct kw_map_walk walk = {.ranges = ranges}; kw_map_next_node(&walk);) {
        if (!walk.primary && !owner)
            continue;
        struct kw_node *node = kw_topology_node(worker, source, walk.host, walk.port, true);
        if (walk.primary)
            owner = walk.first >= 0 && walk.last < KW_SLOTS ? node : NULL;
        else if (node)
            node->replica_of = owner;
        for (int64_t slot = walk.first; walk.primary && owner && slot <= walk.last; slot++)
            changed |= assign(topology, (int)slot, owner);
    }
    if (changed)
        count_slots(topology);
    choose_primary(worker);
    for (uint32_t i = 0; i < backend->node_count; i++) {
        struct kw_node *node = backend->nodes[i];
        if (node->serving && !node->slots) {
            node->serving = false;
            if (worker->control)
                kw_log(KW_LOG_INFO, "%s serves no slots any more", node->name);
            kw_links_leave_primary(worker, node);
        }
    }
}

static void release_waiting(struct kw_topology *topology)
{
    while (topology->waiting.first)
        kw_task_defer(topology->worker, topology->waiting.first);
}

static void on_map(struct kw_waiter *waiter, struct kw_str reply)
{
    struct kw_topology *topology = KW_CONTAINER(waiter, struct kw_topology, waiter);
    struct kw_worker *worker = topology->worker;
    struct kw_value ranges = kw_value_of(reply);
    topology->asking = false;
    if (!kw_reply_is_outage(reply))
        topology->denied = kw_reply_has_code(reply, "NOPERM");
    if (ranges.type == '*' && ranges.number &&
        kw_members_update(worker, worker->backend->replying->node, ranges.items)) {
        KW_METRIC(worker, slot_map_reads)++;
        topology->read_once = true;
        topology->failures = 0;
        take_map(topology, worker->backend->replying->node, ranges.items);
    } else {
        topology->failures++;
        topology->doubted |= kw_reply_is_loss(reply) || ranges.type == '*';
        if (kw_reply_has_code(reply, "NOPERM") && !topology->complained) {
            kw_log(KW_LOG_ERROR, "the proxy's login may not run CLUSTER SLOTS");
            topology->complained = true;
        }
        kw_link_clear(&topology->link);
    }
    if (topology->read_once || !kw_reply_is_loss(reply) || topology->failures > 2 ||
        worker->stopping)
        release_waiting(topology);
}

/* A node known to be in the Cluster if one is healthy, or else each that was ever known in turn. */
static struct kw_node *choose_source(struct kw_topology *topology)
{
    struct kw_worker *worker = topology->worker;
    const struct kw_backend *backend = worker->backend;
    if (backend->node_count < 2 || (!topology->read_once && !topology->failures))
        return backend->primary;
    for (uint32_t i = 0; i < backend->node_count && topology->failures <= backend->node_count;
         i++) {
        struct kw_node *node = backend->nodes[++topology->turn % backend->node_count];
        if ((node->slots || node->replica_of) && kw_node_is_healthy(worker, node))
            return node;
    }
    return backend->nodes[++topology->turn % backend->node_count];
}

static void ask(struct kw_topology *topology)
{
    struct kw_worker *worker = topology->worker;
    if (topology->link && !kw_node_is_healthy(worker, topology->link->node))
        kw_link_clear(&topology->link);
    if (!topology->link)
        topology->link = kw_link_open(kw_pool_for_chores(topology->borrowed),
                                      choose_source(topology), &kw_link_variable, &topology->link);
    topology->asked_ms = kw_now_ms(worker);
    topology->doubted = false;
    topology->asking = topology->link;
    if (topology->asking)
        kw_link_send(topology->link, NULL, KW_ASK_SLOT_MAP, 1, &topology->waiter);
    else
        release_waiting(topology);
}

void kw_topology_start(struct kw_worker *worker, struct kw_login *login)
{
    struct kw_backend *backend = worker->backend;
    struct kw_topology *topology = backend->topology;
    if (!topology) {
        if (!(topology = backend->topology = calloc(1, sizeof *topology)))
            return;
        topology->worker = worker;
        topology->waiter.done = on_map;
        backend->owners = topology->owners;
        backend->clustered = true;
    }
    if (!topology->borrowed || topology->borrowed->refused ||
        (topology->read_once ? topology->denied : topology->failures > 0)) {
        login->refs++;
        kw_login_unref(topology->borrowed);
        topology->borrowed = login;
    }
    if (!topology->read_once && !topology->asking)
        ask(topology);
}

bool kw_topology_is_wanted(const struct kw_worker *worker)
{
    const struct kw_topology *topology = worker->backend->topology;
    return !worker->backend->greeted || (topology && !topology->read_once);
}

struct kw_pool *kw_topology_pool(struct kw_login *login)
{
    const struct kw_topology *topology = login->worker->backend->topology;
    return kw_pool_for_chores(topology ? topology->borrowed : login);
}

bool kw_topology_is_denied(const struct kw_worker *worker)
{
    return !worker->backend->topology || worker->backend->topology->denied;
}

bool kw_topology_wait(struct kw_worker *worker, struct kw_task *task)
{
    struct kw_topology *topology = worker->backend->topology;
    if (!topology || topology->read_once || !topology->asking)
        return false;
    kw_tasks_add(&topology->waiting, task);
    return true;
}

void kw_topology_doubt(struct kw_worker *worker, struct kw_node *suspect)
{
    struct kw_topology *topology = worker->backend->topology;
    if (!topology)
        return;
    topology->doubted = true;
    if (suspect)
        suspect->suspect_until_ms = kw_now_ms(worker) + SUSPECT_FOR_MS;
    choose_primary(worker);
}

/* Pings each primary in doubt, so that it stays in doubt just as long as it does not answer. */
static bool ping_doubted_primaries(struct kw_topology *topology)
{
    struct kw_worker *worker = topology->worker;
    bool any = false;
    for (struct kw_node *node = NULL; (node = kw_backend_next_primary(worker, node));) {
        if (kw_node_is_healthy(worker, node))
            continue;
        struct kw_pool *pool = kw_pool_for_chores(topology->borrowed);
        struct kw_link *link = pool ? kw_pool_link(pool, node, KW_GROUP_COMMON) : NULL;
        if (link && !link->first)
            kw_link_send(link, NULL, KW_STR("*1\r\n$4\r\npinG\r\n"), 1, &kw_ignore);
        any = true;
    }
    return any;
}

void kw_topology_tick(struct kw_worker *worker)
{
    struct kw_topology *topology = worker->backend->topology;
    if (!topology)
        return;
    if (topology->asking) {
        uint64_t patience = (uint64_t)PATIENCE_MS << KW_MIN(topology->failures, 4U);
        if (kw_now_ms(worker) - topology->asked_ms < patience)
            return;
        kw_topology_doubt(worker, topology->link->node);
        kw_link_clear(&topology->link);
    }
    bool urgent = ping_doubted_primaries(topology) || topology->doubted;
    if (kw_now_ms(worker) - topology->asked_ms >= (urgent ? DOUBTED_EVERY_MS : EVERY_MS))
        ask(topology);
}

void kw_topology_stop(struct kw_worker *worker)
{
    if (worker->backend->topology)
        kw_login_unref(worker->backend->topology->borrowed);
    free(worker->backend->topology);
}

#include "proxy/conn/links/backend.h"

#include "protocol/slot.h"
#include "proxy/conn/cluster/topology.h"
#include "proxy/conn/links/link_life.h"
#include "proxy/conn/links/member_check.h"
#include "proxy/conn/links/order.h"
#include "proxy/runtime/address.h"
#include "proxy/runtime/log.h"
#include "proxy/runtime/server.h"

#include <errno.h>

enum {
    MOST_NODES = 16 * 1024,
    LOG_EVERY_MS = 5000,
    LOG_ONCE_MS = 1000,
    GREET_EVERY_TICKS = 5
};

struct kw_node *kw_backend_node(const struct kw_worker *worker, int slot)
{
    const struct kw_backend *backend = worker->backend;
    struct kw_node *owner = slot >= 0 && backend->owners ? backend->owners[slot] : NULL;
    return owner ? owner : backend->primary;
}

int kw_backend_slot(const struct kw_worker *worker, struct kw_str key)
{
    return worker->backend->clustered ? kw_key_slot(key) : KW_NO_SLOT;
}

struct kw_node *kw_backend_next_primary(const struct kw_worker *worker,
                                        const struct kw_node *previous)
{
    const struct kw_backend *backend = worker->backend;
    for (uint32_t i = previous ? previous->index + 1 : 0; i < backend->node_count; i++)
        if (backend->clustered ? backend->nodes[i]->slots : backend->nodes[i] == backend->primary)
            return backend->nodes[i];
    return NULL;
}

static void free_node(struct kw_node *node)
{
    free(node->address.host);
    free(node->address.path);
    free(node->name);
    free(node);
}

/* Takes over the address's strings. */
static struct kw_node *add_node(struct kw_backend *backend, struct kw_address address)
{
    struct kw_node *node = calloc(1, sizeof *node), **nodes = NULL;
    if (!node) {
        free(address.host);
        free(address.path);
        return NULL;
    }
    node->worker = backend->worker;
    node->address = address;
    if (backend->node_count < MOST_NODES && (node->name = kw_address_name(&address)))
        nodes = reallocarray(backend->nodes, backend->node_count + 1, sizeof(struct kw_node *));
    if (!nodes) {
        free_node(node);
        return NULL;
    }
    backend->nodes = nodes;
    node->index = backend->node_count++;
    return nodes[node->index] = node;
}

struct kw_node *kw_backend_known(const struct kw_worker *worker, struct kw_str host, int port)
{
    for (uint32_t i = 0; i < worker->backend->node_count; i++) {
        struct kw_node *node = worker->backend->nodes[i];
        if (node->address.port == port && node->address.host && kw_str_is(host, node->address.host))
            return node;
    }
    return NULL;
}

struct kw_node *kw_backend_find(struct kw_worker *worker, struct kw_str host, int port)
{
    struct kw_node *node = kw_backend_known(worker, host, port);
    char *copy = node ? NULL : strndup(host.ptr, host.len);
    return copy ? add_node(worker->backend, (struct kw_address){copy, port, NULL}) : node;
}

void kw_backend_set_primary(struct kw_worker *worker, struct kw_node *node)
{
    if (worker->backend->primary != node) {
        worker->backend->primary = node;
        worker->backend->epoch++;
    }
}

static uint32_t version_number(struct kw_str text)
{
    uint32_t version = 0;
    for (int i = 0; i < 3; i++) {
        int64_t part;
        bool valid = kw_str_to_int(kw_str_cut(&text, '.'), &part) && part >= 0;
        version = version * 100 + (valid ? (uint32_t)KW_MIN(part, 99) : 0);
    }
    return version;
}

void kw_backend_greeted(struct kw_worker *worker, struct kw_login *login, struct kw_str hello)
{
    struct kw_backend *backend = worker->backend;
    struct kw_value fields = kw_value_of(hello);
    bool clustered = kw_str_is(kw_value_field(fields, "mode").text, "cluster");
    backend->version = version_number(kw_value_field(fields, "version").text);
    if (!backend->greeted && worker->control)
        kw_log(KW_LOG_INFO, "reached %s, version %u.%u.%u%s", backend->primary->name,
               backend->version / 10000, backend->version / 100 % 100, backend->version % 100,
               clustered ? ", a Cluster" : "");
    backend->greeted = true;
    if (clustered)
        kw_topology_start(worker, login);
}

void kw_backend_reached(struct kw_worker *worker, struct kw_node *node)
{
    if (node->foreign)
        return;
    if (node->down && node->logged_ms)
        kw_log(worker->index ? KW_LOG_DEBUG : KW_LOG_INFO, "%s answers again", node->name);
    node->down = false;
}

/* Until one of the URL's addresses has answered, each is tried in turn. */
static void try_next_seed(struct kw_worker *worker, struct kw_node *node)
{
    struct kw_backend *backend = worker->backend;
    const struct kw_url *url = &worker->config->backend.url;
    if (backend->greeted || url->sentinel_name || node != backend->primary)
        return;
    for (size_t i = 1; i < url->addresses.count; i++) {
        struct kw_node *seed = backend->nodes[(node->index + i) % url->addresses.count];
        if (!seed->down) {
            kw_backend_set_primary(worker, seed);
            kw_links_leave_primary(worker, node);
            return;
        }
    }
    for (size_t i = 0; i < url->addresses.count; i++)
        backend->nodes[i]->down = backend->nodes[i] == node;
}

void kw_backend_trouble(struct kw_worker *worker, struct kw_node *node, const char *reason)
{
    uint64_t now = kw_now_ms(worker);
    bool named = node->address.host || node->address.path;
    if (named && (!node->logged_ms || now - node->logged_ms >= LOG_EVERY_MS)) {
        node->logged_ms = now;
        /* Every worker sees the same outage. */
        uint64_t last = atomic_exchange(&worker->server->trouble_logged_ms, now);
        kw_log(now < last + LOG_ONCE_MS ? KW_LOG_DEBUG : KW_LOG_WARNING, "no connection to %s: %s",
               node->name, reason);
    }
    node->down = true;
    kw_topology_doubt(worker, node);
    try_next_seed(worker, node);
}

void kw_backend_demoted(struct kw_worker *worker, struct kw_node *node)
{
    struct in6_addr numeric;
    const char *host = node->address.host;
    worker->backend->renewing |= host && !worker->backend->clustered &&
                                 uv_inet_pton(AF_INET, host, &numeric) &&
                                 uv_inet_pton(AF_INET6, host, &numeric);
}

void kw_backend_reconfigure(struct kw_worker *worker)
{
    const struct kw_url *url = &worker->config->backend.url;
    struct kw_login *login = kw_login_for_proxy(worker, url->user, url->password);
    if (login) {
        kw_login_unref(worker->backend->own_login);
        worker->backend->own_login = login;
    }
}

/* Opens a link of the proxy's own, whose greeting tells what the backend is. */
static void greet(struct kw_worker *worker)
{
    struct kw_pool *pool = kw_pool_of_proxy(worker, 0, 2);
    if (pool)
        kw_pool_link(pool, worker->backend->primary, KW_GROUP_COMMON);
}

int kw_backend_start(struct kw_worker *worker)
{
    struct kw_backend *backend = worker->backend;
    const struct kw_url *url = &worker->config->backend.url;
    for (size_t i = 0; i < url->addresses.count; i++) {
        const struct kw_address *seed = &url->addresses.items[i];
        struct kw_address copy = {seed->host ? strdup(seed->host) : NULL, seed->port,
                                  seed->path ? strdup(seed->path) : NULL};
        if (!add_node(backend, copy) || !(copy.host || copy.path))
            return -ENOMEM;
    }
    backend->primary =
        url->sentinel_name ? add_node(backend, (struct kw_address){0}) : backend->nodes[0];
    backend->resend.run = kw_order_resend;
    kw_backend_reconfigure(worker);
    if (!backend->primary || !backend->own_login)
        return -ENOMEM;
    greet(worker);
    return url->sentinel_name ? kw_sentinels_start(worker) : 0;
}

void kw_backend_tick(struct kw_worker *worker)
{
    struct kw_backend *backend = worker->backend;
    kw_links_tick(worker);
    kw_sentinels_tick(worker);
    kw_topology_tick(worker);
    kw_member_check_tick(worker);
    if (backend->renewing && worker->ticks % KW_TICKS_A_SECOND == 0) {
        backend->renewing = false;
        kw_links_renew(worker, backend->primary);
    }
    bool unsure = !backend->greeted || (backend->primary->down && !backend->clustered);
    if (unsure && !backend->own_login->refused && worker->ticks % GREET_EVERY_TICKS == 0)
        greet(worker);
}

void kw_backend_stop(struct kw_worker *worker)
{
    struct kw_backend *backend = worker->backend;
    free(backend->sentinels);
    kw_topology_stop(worker);
    kw_pools_sweep(worker, true);
    kw_login_unref(backend->own_login);
    for (uint32_t i = 0; i < backend->node_count; i++)
        free_node(backend->nodes[i]);
    free(backend->nodes);
    free(backend->leaders);
    kw_buf_free(&backend->noticed);
}

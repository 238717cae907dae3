#include "proxy/conn/links/pool.h"

#include "proxy/conn/links/link_life.h"

#include <utlist.h>

enum {
    IDLE_MS = 10 * 1000,
    CROWDED_IDLE_MS = 500, /* many unused pools mean that logins or dbs are being tried out */
    SPARE_IDLE_MS = 3000,
    CROWD = 64
};

static struct kw_login *intern(struct kw_worker *worker, bool own, struct kw_str user,
                               struct kw_str password)
{
    struct {
        uint32_t user_len;
        uint16_t own, has_password;
    } head = {(uint32_t)user.len, own, password.ptr != NULL};
    size_t size = sizeof head + user.len + 1 + password.len;
    struct kw_login *login = calloc(1, sizeof *login + size), *known;
    if (!login)
        return NULL;
    char *text = mempcpy(login->key, &head, sizeof head);
    login->user = (struct kw_str){memcpy(text, user.ptr, user.len), user.len};
    if (password.ptr)
        login->password =
            (struct kw_str){memcpy(text + user.len + 1, password.ptr, password.len), password.len};
    login->worker = worker;
    login->own = own;

    HASH_FIND(hh, worker->backend->logins, login->key, size, known);
    if (!known) {
        HASH_ADD_KEYPTR(hh, worker->backend->logins, login->key, size, login);
        known = login->hh.tbl ? login : NULL;
    }
    if (known != login)
        free(login);
    if (known)
        known->refs++;
    return known;
}

struct kw_login *kw_login_get(struct kw_worker *worker, struct kw_str user, struct kw_str password)
{
    return intern(worker, false, user, password);
}

struct kw_login *kw_login_for_proxy(struct kw_worker *worker, const char *user,
                                    const char *password)
{
    if (user && !password)
        password = ""; /* for a user with nopass */
    return intern(worker, true, kw_str_of(user ? user : "default"),
                  password ? kw_str_of(password) : (struct kw_str){0});
}

void kw_login_unref(struct kw_login *login)
{
    if (!login || --login->refs)
        return;
    HASH_DELETE(hh, login->worker->backend->logins, login);
    if (login->password.ptr)
        explicit_bzero((char *)login->password.ptr, login->password.len);
    free(login);
}

struct kw_pool *kw_pool_get(struct kw_login *login, uint32_t db, uint32_t resp)
{
    if (!login)
        return NULL;
    struct kw_worker *worker = login->worker;
    struct kw_pool_key key = {login, db, resp};
    struct kw_pool *pool;
    HASH_FIND(hh, worker->backend->pools, &key, sizeof key, pool);
    if (!pool) {
        if (!(pool = calloc(1, sizeof *pool)))
            return NULL;
        pool->key = key;
        pool->worker = worker;
        pool->id = ++worker->backend->stamp;
        HASH_ADD(hh, worker->backend->pools, key, sizeof key, pool);
        if (!pool->hh.tbl) {
            free(pool);
            return NULL;
        }
        login->refs++;
    }
    pool->used_ms = kw_now_ms(worker);
    return pool;
}

struct kw_pool *kw_pool_of_proxy(struct kw_worker *worker, uint32_t db, uint32_t resp)
{
    return kw_pool_get(worker->backend->own_login, db, resp);
}

struct kw_pool *kw_pool_for_chores(struct kw_login *login)
{
    struct kw_login *own = login->worker->backend->own_login;
    return kw_pool_get(own->password.ptr && !own->refused ? own : login, 0, 2);
}

void kw_pool_unref(struct kw_pool *pool)
{
    assert(pool->refs);
    pool->refs--;
    pool->used_ms = kw_now_ms(pool->worker);
}

static bool make_room(struct kw_pool *pool)
{
    uint32_t count = pool->worker->backend->node_count * KW_GROUPS;
    struct kw_link **links = reallocarray(pool->links, count, sizeof(struct kw_link *));
    if (!links)
        return false;
    while (pool->link_count < count)
        links[pool->link_count++] = NULL;
    pool->links = links;
    return true;
}

struct kw_link *kw_pool_link(struct kw_pool *pool, struct kw_node *node, unsigned group)
{
    uint32_t index = kw_pool_index(node, group);
    if (KW_UNLIKELY(index >= pool->link_count) && !make_room(pool))
        return NULL;
    struct kw_link *link = pool->links[index];
    if (KW_LIKELY(link))
        return link;
    link =
        pool->login->refused ? kw_spares_take(pool, node) : kw_link_new(pool->worker, pool, node);
    if (link) {
        link->use = KW_LINK_SHARED;
        link->group = (uint8_t)group;
    }
    return pool->links[index] = link;
}

struct kw_link *kw_spares_find(const struct kw_pool *pool, const struct kw_node *node)
{
    struct kw_link *link, *best = NULL;
    DL_FOREACH2 (pool->login->spares, link, next_peer) {
        if (link->node != node || (pool->login->refused && !link->established))
            continue;
        if (link->pool == pool)
            return link;
        if (!best && link->state == KW_LINK_READY && pool->login->refused)
            best = link;
    }
    return best;
}

struct kw_link *kw_spares_take(struct kw_pool *pool, struct kw_node *node)
{
    struct kw_link *link = kw_spares_find(pool, node);
    if (!link)
        return kw_link_new(pool->worker, pool, node);
    kw_link_detach(link);
    const struct kw_pool *from = link->pool;
    link->pool = pool;
    if (from != pool && link->state != KW_LINK_CONNECTING)
        kw_link_greet(link, from);
    return link;
}

static void add_spare(struct kw_link *link)
{
    link->use = KW_LINK_SPARE;
    link->group = KW_GROUP_COMMON;
    DL_PREPEND2(link->pool->login->spares, link, prev_peer, next_peer);
}

void kw_spares_give(struct kw_link *link)
{
    if (link->dirty || link->half_closing || link->first || link->state != KW_LINK_READY) {
        kw_link_close(link);
        return;
    }
    kw_link_detach(link);
    add_spare(link);
}

void kw_spares_warm(struct kw_pool *pool)
{
    struct kw_node *node = pool->worker->backend->primary;
    struct kw_link *link =
        kw_spares_find(pool, node) ? NULL : kw_link_new(pool->worker, pool, node);
    if (link)
        add_spare(link);
}

static void sweep_spares(struct kw_login *login)
{
    struct kw_link *link, *next;
    DL_FOREACH_SAFE2 (login->spares, link, next, next_peer)
        if (kw_now_ms(login->worker) - link->progress_ms >= SPARE_IDLE_MS && !login->refused &&
            kw_spares_find(link->pool, link->node) != link)
            kw_link_close(link);
}

static bool is_busy(const struct kw_pool *pool)
{
    for (const struct kw_link *link = pool->worker->backend->links; link; link = link->next)
        if (link->pool == pool && link->first)
            return true;
    return false;
}

static void remove_pool(struct kw_pool *pool)
{
    struct kw_backend *backend = pool->worker->backend;
    for (struct kw_link *link = backend->links, *next; link; link = next) {
        next = link->next;
        if (link->pool == pool)
            kw_link_close(link);
    }
    HASH_DELETE(hh, backend->pools, pool);
    kw_login_unref(pool->login);
    free(pool->links);
    free(pool->rights);
    free(pool);
}

void kw_pools_sweep(struct kw_worker *worker, bool all)
{
    uint64_t idle_ms = HASH_COUNT(worker->backend->pools) > CROWD ? CROWDED_IDLE_MS : IDLE_MS;
    struct kw_pool *pool, *next_pool;
    HASH_ITER (hh, worker->backend->pools, pool, next_pool)
        if (all || (!pool->refs && kw_now_ms(worker) - pool->used_ms >= idle_ms && !is_busy(pool)))
            remove_pool(pool);
    for (struct kw_login *login = worker->backend->logins; login; login = login->hh.next)
        sweep_spares(login);
}

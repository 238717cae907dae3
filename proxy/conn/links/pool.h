/* Logins and link pools. Commands share a link only within one pool: one login, db and protocol. */
#pragma once

#include "protocol/hash.h"
#include "proxy/conn/links/backend.h"

/* One worker's record of a user with one password. */
struct kw_login {
    struct kw_worker *worker;
    struct kw_str user;     /* "default" for a client that sent no AUTH; NUL-terminated */
    struct kw_str password; /* NULL ptr if none was given */
    bool own;               /* the proxy's */
    bool refused;           /* Redis turned it down when a link last tried it */
    bool may_not_ask_id;    /* with CLUSTER MYID */
    uint32_t refs;
    struct kw_link *spares; /* idle links, logged in, most recently used first */
    UT_hash_handle hh;
    char key[];
};

/* A pool has a link to each node in each link group that is in use. */
enum kw_link_group {
    KW_GROUP_COMMON,
    /* Redis answers BUSY to whatever comes while a script runs too long, but nothing to what is
     * behind it on its link. */
    KW_GROUP_SCRIPTS,
    KW_GROUP_LENT, /* this and the rest are for one client at a time (window.h) */
    KW_GROUPS = 32
};

struct kw_pool_key {
    struct kw_login *login;
    uint32_t db, resp;
};

struct kw_pool {
    struct kw_link **links; /* the shared ones, by kw_pool_index; may hold NULL */
    uint32_t link_count;
    struct kw_worker *worker;
    union {
        struct kw_pool_key key;
        struct {
            struct kw_login *login;
            uint32_t db, resp;
        };
    };
    uint32_t refs; /* a pool with none, and its links, go after some idle seconds */
    uint64_t used_ms;
    uint64_t id;                    /* never reused on this worker, for use in a cache's key */
    struct kw_cached_right *rights; /* the pipeline's; given to free() with the pool */
    UT_hash_handle hh;
};

/* These return a reference, or NULL if memory has run out. A login is its worker's alone: to act as
 * a client on another worker, copy its user and password. */
struct kw_login *kw_login_get(struct kw_worker *worker, struct kw_str user, struct kw_str password);
struct kw_login *kw_login_for_proxy(struct kw_worker *worker, const char *user,
                                    const char *password);
void kw_login_unref(struct kw_login *login);

/* These return a borrowed pool, good for this turn, or NULL if memory has run out. */
struct kw_pool *kw_pool_get(struct kw_login *login, uint32_t db, uint32_t resp);
struct kw_pool *kw_pool_of_proxy(struct kw_worker *worker, uint32_t db, uint32_t resp);

/* For what the proxy asks on behalf of a login: the proxy's own if it was given one, or else that
 * one. */
struct kw_pool *kw_pool_for_chores(struct kw_login *login);

static inline struct kw_pool *kw_pool_ref(struct kw_pool *pool)
{
    pool->refs++;
    return pool;
}

void kw_pool_unref(struct kw_pool *pool);

/* The pool's shared link to a node, opened if need be. NULL if that fails at once. */
struct kw_link *kw_pool_link(struct kw_pool *pool, struct kw_node *node, unsigned group);

static inline uint32_t kw_pool_index(const struct kw_node *node, unsigned group)
{
    return node->index * KW_GROUPS + group;
}

/* Spares are idle links that are logged in and hold no state, kept for the next client that needs
 * its own. Each pool in use keeps one, since a changed password stops new links but not old
 * clients. This returns the best for a pool, or NULL. */
struct kw_link *kw_spares_find(const struct kw_pool *pool, const struct kw_node *node);

/* A spare moved to that pool, or a new link; NULL if that fails. Set its use next. */
struct kw_link *kw_spares_take(struct kw_pool *pool, struct kw_node *node);

/* Takes back a link that awaits nothing, or closes it if it is not clean. */
void kw_spares_give(struct kw_link *link);

/* Opens a spare if the pool has none. */
void kw_spares_warm(struct kw_pool *pool);

void kw_pools_sweep(struct kw_worker *worker, bool all);

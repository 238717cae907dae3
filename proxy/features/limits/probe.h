/* The limits' questions to Redis about a client's key. They go under the proxy's login or the
 * client's, whichever has the right, and never into a transaction. */
#pragma once

#include "proxy/features/limits/state.h"
#include "proxy/pipeline/rights.h"

/* The client's login in the db that its next command will use. NULL if memory has run out. */
static inline struct kw_pool *kw_probe_pool(const struct kw_client *client, uint32_t db)
{
    return kw_pool_get(client->pool->login, db, 2);
}

/* Where clients need a password and the proxy was given none, its own login is of no use. */
static inline bool kw_probe_starts_as_proxy(const struct kw_pool *pool)
{
    return pool->worker->backend->own_login->password.ptr || !pool->login->password.ptr;
}

struct kw_questions {
    struct kw_buf commands;
    uint32_t count;
    bool only_as_client;
};

/* As kw_ask, with one more try after a lost link or a denial. Takes over the commands. The pool,
 * which is the client's, is valid while the waiter runs. */
void kw_probe_send(struct kw_pool *pool, struct kw_str key, struct kw_questions questions,
                   struct kw_waiter *waiter);

/* Finds a key's type and size. Zero it, then set the first four members. */
struct kw_size_probe {
    void (*done)(struct kw_size_probe *probe);
    struct kw_str key;
    enum kw_key_type type; /* the likely one, or KW_TYPE_ANY; afterwards the one found */
    bool with_bytes;

    bool failed, no_memory;
    bool split;          /* then the type and length are the whole key's, and the bytes unknown */
    struct kw_size size; /* zero for a key that does not exist */

    struct kw_waiter waiter;
    struct kw_pool *pool;
    bool asked_type;
};

void kw_size_probe_start(struct kw_size_probe *probe, struct kw_pool *pool);

/* Questions to Redis that no client sees. They go under the proxy's login or the client's,
 * whichever has the right, and never into a transaction. */
#pragma once

#include "proxy/features/limits/state.h"
#include "proxy/pipeline/rights.h"

/* Zero it, then set `done`, `commands` and `count`. */
struct kw_probe {
    /* Gets the replies end to end, or one error. It may free the probe, or send it again. */
    void (*done)(struct kw_probe *probe, struct kw_str answers);
    struct kw_buf commands;
    uint32_t count;
    bool only_as_client; /* for the next sending alone */

    struct kw_waiter waiter;
    struct kw_pool *pool;
    int slot;
    bool as_proxy, retried;
    struct kw_buf first_answers;
};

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

/* Frees `commands`. `done` may be called before this returns. */
void kw_probe_send(struct kw_probe *probe, struct kw_pool *pool, struct kw_str key);

/* Finds a key's type and size. Zero it, then set the first four members. */
struct kw_size_probe {
    void (*done)(struct kw_size_probe *measure);
    struct kw_str key;
    enum kw_key_type type; /* the likely one, or KW_TYPE_ANY; afterwards the one found */
    bool with_bytes;

    bool failed;
    bool split;          /* then the type and length are the whole key's, and the bytes unknown */
    struct kw_size size; /* zero for a key that does not exist */

    struct kw_probe probe;
    bool asked_type;
};

void kw_size_probe_start(struct kw_size_probe *measure, struct kw_pool *pool);

/* The proxy's own questions to Redis, which no client sees. */
#pragma once

#include "proxy/conn/links/route.h"

/* Sends `count` commands to the key's node, on a pool's shared link. The waiter gets their replies
 * end to end, or one error: for want of memory if the pool is NULL or the buffer has failed. If a
 * Cluster redirects one, all are sent again. */
void kw_ask(struct kw_pool *pool, struct kw_str key, const struct kw_buf *commands, uint32_t count,
            struct kw_waiter *waiter);

struct kw_query;
typedef void kw_query_fn(struct kw_query *query, struct kw_str replies);

/* Questions about one key, one after another. Put it first in a larger struct to keep more. */
struct kw_query {
    struct kw_pool *pool;
    struct kw_str key;

    /* The query's own. */
    struct kw_waiter waiter;
    kw_query_fn *done;
    unsigned refs;
};

/* Returns `size` zeroed bytes that start with the query, which keeps the pool and a copy of the
 * key; NULL if the pool is, or memory has run out. It must then be sent. */
void *kw_query_new(struct kw_pool *pool, struct kw_str key, size_t size);

/* As kw_ask. The query is freed after `done`, unless that sends it again. */
void kw_query_send(struct kw_query *query, const struct kw_buf *commands, uint32_t count,
                   kw_query_fn *done);

/* The same on another pool, which may be NULL, and to another key's node. */
void kw_query_send_as(struct kw_pool *pool, struct kw_str key, struct kw_query *query,
                      const struct kw_buf *commands, uint32_t count, kw_query_fn *done);

/* As kw_query_send, for one command. */
void kw_query_call(struct kw_query *query, kw_query_fn *done, const struct kw_str *argv,
                   size_t argc);
#define KW_QUERY_CALL(query, done, ...) kw_query_call(query, done, KW_STRS(__VA_ARGS__))

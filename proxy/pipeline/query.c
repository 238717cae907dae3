#include "proxy/pipeline/query.h"

#include "protocol/write.h"

void kw_ask(struct kw_pool *pool, struct kw_str key, const struct kw_buf *commands, uint32_t count,
            struct kw_waiter *waiter)
{
    if (!pool || commands->failed)
        return kw_waiter_done(waiter, KW_REPLY_NO_MEMORY);
    struct kw_backend_request outbound = {kw_buf_str(commands), count,
                                          .slot = kw_backend_slot(pool->worker, key)};
    kw_route_as(pool, &outbound, waiter);
}

static void answered(struct kw_waiter *waiter, struct kw_str replies)
{
    struct kw_query *query = KW_CONTAINER(waiter, struct kw_query, waiter);
    query->done(query, replies);
    if (--query->refs)
        return;
    kw_pool_unref(query->pool);
    free(query);
}

void *kw_query_new(struct kw_pool *pool, struct kw_str key, size_t size)
{
    struct kw_query *query = pool ? calloc(1, size + key.len) : NULL;
    if (!query)
        return NULL;
    char *copy = (char *)query + size;
    *query = (struct kw_query){kw_pool_ref(pool), {copy, key.len}, .waiter.done = answered};
    if (key.len)
        memcpy(copy, key.ptr, key.len);
    return query;
}

void kw_query_send_as(struct kw_pool *pool, struct kw_str key, struct kw_query *query,
                      const struct kw_buf *commands, uint32_t count, kw_query_fn *done)
{
    query->done = done;
    query->refs++;
    kw_ask(pool, key, commands, count, &query->waiter);
}

void kw_query_send(struct kw_query *query, const struct kw_buf *commands, uint32_t count,
                   kw_query_fn *done)
{
    kw_query_send_as(query->pool, query->key, query, commands, count, done);
}

void kw_query_call(struct kw_query *query, kw_query_fn *done, const struct kw_str *argv,
                   size_t argc)
{
    KW_SCOPED_BUF(command);
    kw_write_command(&command, argv, argc);
    kw_query_send(query, &command, 1, done);
}

/* Gathers commands into batches, and writes them. */
#include "protocol/write.h"
#include "proxy/conn/links/batching.h"
#include "proxy/conn/links/inflight.h"
#include "proxy/conn/links/link_life.h"
#include "proxy/conn/links/proof.h"
#include "proxy/runtime/socket.h"

void kw_link_schedule(struct kw_link *link)
{
    if (link->state == KW_LINK_READY && (link->unsent || link->half_closing))
        kw_tasks_add(&link->worker->link_writes, &link->write);
}

void kw_link_append(struct kw_link *link, struct kw_inflight *inflight, const char *bytes)
{
    size_t capacity = link->out.capacity;
    if (KW_UNLIKELY(bytes == link->out.data) && !link->out.tail)
        link->out.tail = inflight->bytes; /* it came with the buffer */
    else
        kw_buf_add(&link->out, (struct kw_str){bytes, inflight->bytes});
    if (KW_UNLIKELY(link->out.failed || link->state == KW_LINK_CLOSED)) {
        struct kw_str error = link->out.failed ? KW_REPLY_NO_MEMORY : KW_REPLY_UNREACHABLE;
        link->out.failed = false; /* only this command is given up */
        link->out.capacity = capacity;
        kw_inflight_finish(link->worker, inflight, error);
        return;
    }
    inflight->next = NULL;
    *(link->first ? &link->last->next : &link->first) = inflight;
    link->last = inflight;
    if (!link->unsent)
        link->unsent = inflight;
    kw_link_end_run(link);
    link->gap_us = 0;
    link->batch_flags |= inflight->flags;
    kw_inflight_count(inflight);
    kw_link_schedule(link);
}

void kw_link_send(struct kw_link *link, struct kw_client *client, struct kw_str bytes,
                  uint32_t replies, struct kw_waiter *waiter)
{
    struct kw_inflight *inflight =
        kw_inflight_new(link->worker, client, waiter, bytes.len, replies);
    if (!inflight) {
        kw_waiter_done(waiter, KW_REPLY_NO_MEMORY);
        return;
    }
    inflight->flags = KW_INFLIGHT_PINNED;
    kw_link_append(link, inflight, bytes.ptr);
}

static void seal(struct kw_link *link)
{
    struct kw_worker *worker = link->worker;
    kw_tasks_run(&link->before_send);
    if (KW_UNLIKELY(link->batch_flags & KW_SEND_UNTRUSTED) && !kw_proofs_add(link)) {
        link->out.failed = false;
        kw_link_lose(link, "out of memory");
        return;
    }
    link->batch_flags = 0;
    if (!kw_link_awaits(link))
        link->progress_ms = kw_now_ms(worker);
    kw_batch_left(link);
    link->sealed = kw_buf_len(&link->out);
    link->unsent = NULL;
    kw_link_end_run(link);
    link->batch = ++worker->backend->stamp;
    kw_task_cancel(&link->write);
    KW_METRIC(worker, batches)++;
}

static void write_greeting(struct kw_link *link)
{
    if (link->greeting.failed)
        return kw_link_lose(link, "out of memory");
    ssize_t put = kw_socket_write(link->socket, kw_buf_str(&link->greeting));
    if (put > 0)
        kw_buf_take(&link->greeting, (size_t)put);
    kw_socket_want(link->socket, true, put >= 0 && kw_buf_len(&link->greeting));
}

/* A failed write needs no handling here: the socket then reads as ended. */
void kw_link_write(struct kw_task *task)
{
    struct kw_link *link = KW_CONTAINER(task, struct kw_link, write);
    if (KW_UNLIKELY(link->state == KW_LINK_GREETING))
        write_greeting(link);
    if (KW_UNLIKELY(link->state != KW_LINK_READY))
        return;
    /* Off a Cluster, a primary that has been replaced would accept writes and then lose them. */
    bool replaced = KW_UNLIKELY(link->ex_primary) && !link->worker->backend->clustered;
    if (replaced && !kw_link_awaits(link))
        kw_link_lose(link, NULL);
    else if (!replaced && (kw_batch_may_go(link) || (link->proofs.doubted && link->unsent)))
        seal(link);
    if (KW_UNLIKELY(link->state != KW_LINK_READY))
        return;
    struct kw_str due = {kw_buf_str(&link->out).ptr + link->written, link->sealed - link->written};
    ssize_t put = due.len ? kw_socket_write(link->socket, due) : 0;
    if (KW_LIKELY(put > 0)) {
        link->written += (size_t)put;
        link->progress_ms = put < (ssize_t)due.len ? kw_now_ms(link->worker) : link->progress_ms;
    }
    bool more = link->written < link->sealed;
    kw_socket_want(link->socket, !link->paused_for, more && put >= 0);
    if (KW_UNLIKELY(link->half_closing) && !more && !link->unsent)
        kw_socket_shut(link->socket);
}

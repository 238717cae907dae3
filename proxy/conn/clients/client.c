/* A client's life, from accept to free. */
#include "proxy/conn/clients/client.h"

#include "proxy/conn/clients/hooks.h"
#include "proxy/conn/clients/replies.h"
#include "proxy/conn/clients/window.h"
#include "proxy/conn/links/link_life.h"
#include "proxy/conn/links/order.h"
#include "proxy/conn/session/dedicated.h"
#include "proxy/conn/session/session.h"
#include "proxy/conn/session/transaction.h"
#include "proxy/runtime/address.h"
#include "proxy/runtime/log.h"
#include "proxy/runtime/server.h"
#include "proxy/runtime/socket.h"
#include "proxy/runtime/tls.h"

#include <unistd.h>

enum {
    READ_AHEAD = 64 * 1024,
    IDLE_MS = 1000,
    LINGER_MS = 1000,
    DRAINING_LINGER_MS = 100,
    LONGEST_LINGER_MS = 60 * 1000,
    HANDSHAKE_MS = 10 * 1000,
    KEPT_BUFFER = 64 * 1024
};

static void set_state(struct kw_client *client, enum kw_client_state state)
{
    assert(state > client->state);
    assert(state != KW_CLIENT_LINGERING || client->state != KW_CLIENT_OPEN);
    client->state = state;
    client->drops_replies |= state >= KW_CLIENT_LINGERING;
}

static void release(struct kw_task *task)
{
    struct kw_client *client = KW_CONTAINER(task, struct kw_client, write);
    if (!kw_client_idle(client) || client->holds || client->refs)
        return; /* whatever ends the wait resumes it */
    assert(client->state == KW_CLIENT_CLOSED && !client->dedicated && !client->run_link);
    assert(!client->direct && !client->gaps && !client->reply_slots && !client->transaction);
    kw_task_cancel(&client->resume);
    kw_task_cancel(&client->order.send_backlog);
    kw_client_leave(client);
    kw_send_window_reset(client);
    kw_session_free(client);
    kw_pool_unref(client->pool);
    kw_buf_free(&client->in);
    free(client);
}

void kw_client_close(struct kw_client *client)
{
    struct kw_worker *worker = client->worker;
    if (kw_client_is_closed(client))
        return;
    set_state(client, KW_CLIENT_CLOSED);
    kw_socket_close(client->socket);
    client->socket = NULL;
    kw_task_cancel(&client->write);
    HASH_DELETE(hh, worker->clients, client);
    KW_METRIC(worker, connected_clients)--;
    atomic_fetch_sub(&worker->server->client_count, 1);
    kw_dedicated_hang_up(client);
    kw_task_defer(worker, &client->resume);
}

/* Deferred, because kw_client_close may be called from inside what this takes down. */
static void tear_down(struct kw_client *client)
{
    kw_transaction_abandon(client);
    kw_buf_free(&client->out);
    kw_dedicated_drop(client);
    if (client->pauses_links)
        kw_links_unpause(client);
    kw_order_send_backlog(&client->order.send_backlog);
    kw_task_cancel(&client->resume);
    client->write.run = release;
    kw_tasks_add(&client->worker->frees, &client->write);
}

static void resume(struct kw_task *task)
{
    struct kw_client *client = KW_CONTAINER(task, struct kw_client, resume);
    if (kw_client_is_closed(client))
        tear_down(client);
    else
        kw_client_catch_up(client);
}

void kw_client_finish(struct kw_client *client)
{
    if (client->state == KW_CLIENT_OPEN)
        set_state(client, KW_CLIENT_FINISHING);
    kw_task_defer(client->worker, &client->resume);
}

void kw_client_lose(struct kw_client *client)
{
    if (client->state < KW_CLIENT_LOST)
        set_state(client, KW_CLIENT_LOST);
    kw_client_finish(client);
}

void kw_client_cut(struct kw_client *client)
{
    client->drops_replies = true;
    kw_client_lose(client);
}

void kw_client_over_limit(struct kw_client *client, const char *option)
{
    kw_log(KW_LOG_WARNING, "closing client %s, which has passed %s", client->address, option);
    KW_METRIC(client->worker, clients_over_limit)++;
    kw_client_close(client);
}

/* Closing with input unread would reset the connection, and could destroy replies on their way. */
static void close_gently(struct kw_client *client)
{
    if (client->input.at_eof || client->socket->handshaking) {
        kw_client_close(client);
    } else if (client->state != KW_CLIENT_LINGERING) {
        set_state(client, KW_CLIENT_LINGERING);
        client->connected_ms = kw_now_ms(client->worker); /* now the start of lingering */
        kw_dedicated_drop(client);
        kw_socket_shut(client->socket);
    }
}

/* A transaction gets to its EXEC, unless the client has gone quiet in it. */
static bool is_between_commands(const struct kw_client *client)
{
    bool quiet = kw_now_ms(client->worker) - client->active_ms >= IDLE_MS;
    return !client->input.at_eof && (quiet || (!client->transaction && !client->modes.watching));
}

static void close_if_done(struct kw_client *client)
{
    if (client->state == KW_CLIENT_OPEN && client->worker->draining && is_between_commands(client))
        set_state(client, KW_CLIENT_FINISHING);
    if (client->state == KW_CLIENT_OPEN && (!client->input.at_eof || client->input.stalled))
        return;
    bool lost = client->state >= KW_CLIENT_LOST;
    bool answered = (kw_client_idle(client) && !client->holds) || (lost && client->drops_replies);
    if (lost || (client->state == KW_CLIENT_FINISHING && !client->holds))
        kw_transaction_abandon(client);
    if (answered && !kw_client_is_closed(client) && !kw_buf_len(&client->out))
        close_gently(client);
}

/* A client may write all of its commands before it reads a reply, so its own unread replies never
 * stop the reading. A blocked one is read so that its hanging up is seen. */
static bool should_read(const struct kw_client *client)
{
    return !client->input.at_eof &&
           (!client->input.stalled || kw_buf_len(&client->in) < READ_AHEAD ||
            kw_client_is_congested(client) || client->modes.blocked);
}

void kw_client_settle(struct kw_client *client)
{
    if (KW_UNLIKELY(kw_client_is_closed(client)))
        return;
    if (KW_UNLIKELY(client->pauses_links) && !kw_client_is_congested(client))
        kw_links_unpause(client);
    if (KW_UNLIKELY(client->dedicated))
        kw_dedicated_settle(client);
    if (KW_UNLIKELY(client->state != KW_CLIENT_OPEN || client->input.at_eof ||
                    client->worker->draining))
        close_if_done(client);
    if (KW_LIKELY(!kw_client_is_closed(client)) &&
        should_read(client) != client->socket->wants_read)
        kw_socket_want(client->socket, should_read(client), client->socket->wants_write);
}

struct kw_client *kw_client_find(struct kw_worker *worker, uint64_t id)
{
    struct kw_client *client;
    HASH_FIND(hh, worker->clients, &id, sizeof id, client);
    return client;
}

void kw_client_switch(struct kw_client *client, struct kw_pool *pool)
{
    kw_pool_ref(pool);
    kw_pool_unref(client->pool);
    client->pool = pool;
    client->db = pool->db;
    if (client->auth == KW_AUTH_OK)
        kw_spares_warm(pool);
}

static void on_socket(void *context, bool readable, bool writable)
{
    struct kw_client *client = context;
    if (KW_UNLIKELY(writable))
        kw_tasks_add(&client->worker->client_writes, &client->write);
    if (KW_LIKELY(readable))
        kw_client_read(client);
}

void kw_client_local_address(const struct kw_client *client, char text[KW_ADDRESS_SIZE])
{
    struct sockaddr_storage local = {0};
    socklen_t len = sizeof local;
    if (client->socket)
        getsockname(client->socket->fd, (struct sockaddr *)&local, &len);
    kw_address_format(&local, text, KW_ADDRESS_SIZE);
}

static struct kw_client *new_client(struct kw_worker *worker, int fd)
{
    struct kw_pool *pool = worker->stopping ? NULL : kw_preauth_pool(worker);
    struct kw_client *client = pool ? malloc(sizeof *client) : NULL;
    if (!client) {
        close(fd);
        return NULL;
    }
    *client = (struct kw_client){.worker = worker,
                                 .window = KW_NEW_WINDOW,
                                 .id = atomic_fetch_add(&worker->server->last_client_id, 1) + 1,
                                 .connected_ms = kw_now_ms(worker),
                                 .active_ms = kw_now_ms(worker),
                                 .hold.access = KW_ACCESS_EXCLUSIVE,
                                 .order.barrier.access = KW_ACCESS_EXCLUSIVE,
                                 .resume.run = resume,
                                 .write.run = kw_client_write,
                                 .order.send_backlog.run = kw_order_send_backlog};
    if ((client->socket = kw_socket_new(worker, fd, on_socket, client)))
        HASH_ADD(hh, worker->clients, id, sizeof client->id, client);
    if (!client->hh.tbl) {
        kw_socket_close(client->socket);
        free(client);
        return NULL;
    }
    client->pool = kw_pool_ref(pool);
    return client;
}

void kw_client_adopt(struct kw_worker *worker, int fd, const struct sockaddr_storage *peer,
                     bool tls)
{
    struct kw_client *client = new_client(worker, fd);
    if (!client) {
        atomic_fetch_sub(&worker->server->client_count, 1);
        return;
    }
    client->local_socket = peer->ss_family == AF_UNIX;
    client->remote = !kw_address_is_local(peer);
    if (client->local_socket)
        kw_client_local_address(client, client->address);
    else
        kw_address_format(peer, client->address, sizeof client->address);
    KW_METRIC(worker, connected_clients)++;
    KW_METRIC(worker, connections_received)++;
    if (tls)
        kw_socket_start_tls(client->socket, kw_tls_session(worker->client_tls, NULL));
    kw_socket_want(client->socket, true, false);
    kw_preauth_start(client);
}

static bool has_lingered(const struct kw_client *client, uint64_t ms)
{
    if (kw_socket_has_unsent(client->socket))
        return ms >= LONGEST_LINGER_MS;
    return ms >= (client->worker->draining ? DRAINING_LINGER_MS : LINGER_MS);
}

static void tick_client(struct kw_client *client)
{
    struct kw_worker *worker = client->worker;
    uint64_t now = kw_now_ms(worker), age = now - client->connected_ms;
    bool idle = now - client->active_ms >= IDLE_MS;
    kw_buf_trim(&client->in, idle ? 0 : KEPT_BUFFER);
    kw_buf_trim(&client->out, idle ? 0 : KEPT_BUFFER);
    if (idle && kw_client_idle(client))
        kw_send_window_reset(client);
    if (client->state == KW_CLIENT_LINGERING ? has_lingered(client, age)
                                             : client->socket->handshaking && age >= HANDSHAKE_MS) {
        kw_client_close(client);
    } else if (worker->draining) {
        kw_blocking_interrupt(client);
        kw_task_defer(worker, &client->resume);
    }
}

void kw_clients_tick(struct kw_worker *worker)
{
    struct kw_client *client, *next;
    HASH_ITER (hh, worker->clients, client, next)
        tick_client(client);
}

void kw_clients_doubt_writes(struct kw_worker *worker, const struct kw_node *node)
{
    for (struct kw_client *client = worker->clients; client; client = client->hh.next)
        client->writes_in_doubt |= (client->wrote & kw_node_bit(node)) != 0;
}

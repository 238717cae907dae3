#include "proxy/runtime/socket.h"

#include "proxy/runtime/tls.h"

#include <errno.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum {
    TLS_RECORD = 16 * 1024,
    LEAST_ROOM = 2 * TLS_RECORD
};

static void on_poll(uv_poll_t *poll, int status, int events);

static void poll_for(struct kw_socket *socket, int events)
{
    if (events == socket->events || socket->unpollable)
        return;
    socket->events = events;
    uv_poll_start(&socket->poll, events, on_poll);
}

static void fail(struct kw_socket *socket, const char *reason)
{
    if (!socket->reason)
        socket->reason = reason;
    poll_for(socket, 0);
    socket->unpollable = true;
    kw_task_defer(socket->worker, &socket->again);
}

static void handshake(struct kw_socket *socket)
{
    int result = SSL_do_handshake(socket->tls), error = SSL_get_error(socket->tls, result);
    if (!socket->unpollable && (error == SSL_ERROR_WANT_READ || error == SSL_ERROR_WANT_WRITE)) {
        poll_for(socket, error == SSL_ERROR_WANT_READ ? UV_READABLE : UV_WRITABLE);
        return;
    }
    if (result != 1) {
        fail(socket, kw_tls_reason(socket->tls));
        return;
    }
    socket->handshaking = false;
    kw_socket_want(socket, socket->wants_read, socket->wants_write);
    kw_task_defer(socket->worker, &socket->again);
}

static void report_again(struct kw_task *task)
{
    struct kw_socket *socket = KW_CONTAINER(task, struct kw_socket, again);
    socket->ready(socket->context, socket->wants_read, socket->wants_write);
}

static void on_poll(uv_poll_t *poll, int status, int events)
{
    struct kw_socket *socket = KW_CONTAINER(poll, struct kw_socket, poll);
    if (KW_UNLIKELY(status < 0))
        fail(socket, NULL);
    if (KW_UNLIKELY(socket->handshaking))
        handshake(socket);
    else if (KW_LIKELY(status >= 0))
        socket->ready(socket->context, events & UV_READABLE, events & UV_WRITABLE);
}

struct kw_socket *kw_socket_new(struct kw_worker *worker, int fd, kw_socket_fn *ready,
                                void *context)
{
    struct kw_socket *socket = malloc(sizeof *socket);
    if (socket)
        *socket = (struct kw_socket){.fd = fd,
                                     .ready = ready,
                                     .context = context,
                                     .worker = worker,
                                     .again.run = report_again};
    if (!socket || uv_poll_init(&worker->loop, &socket->poll, fd)) {
        free(socket);
        close(fd);
        return NULL;
    }
    return socket;
}

void kw_socket_start_tls(struct kw_socket *socket, SSL *session)
{
    socket->tls = session;
    socket->handshaking = true;
    if (session && SSL_set_fd(session, socket->fd) == 1)
        handshake(socket);
    else
        fail(socket, "out of memory");
}

void kw_socket_want(struct kw_socket *socket, bool read, bool write)
{
    bool resumed = (read && !socket->wants_read) || (write && !socket->wants_write);
    socket->wants_read = read;
    socket->wants_write = write;
    if (KW_LIKELY(!socket->handshaking))
        poll_for(socket, (read ? UV_READABLE : 0) | (write ? UV_WRITABLE : 0));
    if (resumed && (socket->unpollable || (socket->tls && SSL_has_pending(socket->tls))))
        kw_task_defer(socket->worker, &socket->again);
}

static ssize_t receive_tls(struct kw_socket *socket, char *space, size_t room)
{
    size_t total = 0, got = 0;
    while (room - total >= TLS_RECORD) {
        if (SSL_read_ex(socket->tls, space + total, room - total, &got) != 1) {
            int error = SSL_get_error(socket->tls, 0);
            if (error == SSL_ERROR_WANT_READ || error == SSL_ERROR_WANT_WRITE)
                return total ? (ssize_t)total : -EAGAIN;
            if (error != SSL_ERROR_ZERO_RETURN)
                fail(socket, kw_tls_reason(socket->tls));
            break;
        }
        total += got;
        if (!SSL_has_pending(socket->tls))
            return (ssize_t)total;
    }
    if (total) /* the rest, or the end, lies where polling cannot see it */
        kw_task_defer(socket->worker, &socket->again);
    return (ssize_t)total;
}

static ssize_t receive(struct kw_socket *socket, char *space, size_t room)
{
    if (KW_UNLIKELY(socket->handshaking))
        return -EAGAIN;
    if (socket->tls)
        return receive_tls(socket, space, room);
    ssize_t got = recv(socket->fd, space, room, 0);
    if (KW_LIKELY(got >= 0))
        return got;
    if (errno == EAGAIN || errno == EINTR)
        return -EAGAIN;
    socket->reason = uv_strerror(-errno);
    return 0;
}

ssize_t kw_socket_read(struct kw_socket *socket, struct kw_buf *kept, struct kw_str *input)
{
    bool joining = kw_buf_len(kept);
    char *space = joining ? kw_buf_reserve(kept, LEAST_ROOM) : socket->worker->scratch;
    size_t room =
        joining ? KW_MIN(kept->capacity - kept->tail, (size_t)KW_READ_SIZE) : KW_READ_SIZE;
    ssize_t got = 0;
    if (KW_LIKELY(space))
        got = receive(socket, space, room);
    else
        socket->reason = "out of memory";
    if (KW_UNLIKELY(socket->unpollable)) {
        got = KW_MAX(got, 0);
        if (got)
            kw_task_defer(socket->worker, &socket->again);
    }
    size_t len = (size_t)KW_MAX(got, 0);
    if (joining)
        kept->tail += len;
    *input = joining ? kw_buf_str(kept) : (struct kw_str){space, len};
    return got;
}

static ssize_t send_tls(struct kw_socket *socket, struct kw_str bytes)
{
    size_t total = 0, put = 0;
    while (total < bytes.len) {
        if (SSL_write_ex(socket->tls, bytes.ptr + total, bytes.len - total, &put) == 1) {
            total += put;
        } else if (SSL_get_error(socket->tls, 0) == SSL_ERROR_WANT_WRITE) {
            break;
        } else {
            fail(socket, kw_tls_reason(socket->tls));
            return -1;
        }
    }
    return (ssize_t)total;
}

ssize_t kw_socket_write(struct kw_socket *socket, struct kw_str bytes)
{
    if (KW_UNLIKELY(socket->unpollable || socket->handshaking))
        return socket->unpollable ? -1 : 0;
    if (socket->tls)
        return send_tls(socket, bytes);
    ssize_t put = send(socket->fd, bytes.ptr, bytes.len, MSG_NOSIGNAL);
    if (KW_LIKELY(put >= 0))
        return put;
    if (errno == EAGAIN || errno == EINTR)
        return 0;
    fail(socket, uv_strerror(-errno));
    return -1;
}

bool kw_socket_has_unsent(const struct kw_socket *socket)
{
    int unsent = 0;
    return !socket->unpollable && !ioctl(socket->fd, TIOCOUTQ, &unsent) && unsent > 0;
}

static void close_tls(struct kw_socket *socket)
{
    if (socket->tls && !socket->unpollable && !socket->handshaking &&
        !(SSL_get_shutdown(socket->tls) & SSL_SENT_SHUTDOWN) && SSL_shutdown(socket->tls) < 0)
        kw_tls_reason(NULL);
}

void kw_socket_shut(struct kw_socket *socket)
{
    close_tls(socket);
    shutdown(socket->fd, SHUT_WR);
}

static void on_closed(uv_handle_t *handle)
{
    free(KW_CONTAINER(handle, struct kw_socket, poll));
}

void kw_socket_close(struct kw_socket *socket)
{
    if (!socket)
        return;
    kw_task_cancel(&socket->again);
    close_tls(socket);
    SSL_free(socket->tls);
    uv_close((uv_handle_t *)&socket->poll, on_closed);
    close(socket->fd);
}

void kw_socket_tune(int fd)
{
    static const struct {
        int level, name, value;
    } options[] = {
        {IPPROTO_TCP, TCP_NODELAY, 1},   {SOL_SOCKET, SO_KEEPALIVE, 1},
        {IPPROTO_TCP, TCP_KEEPIDLE, 15}, {IPPROTO_TCP, TCP_KEEPINTVL, 5},
        {IPPROTO_TCP, TCP_KEEPCNT, 3},
    };
    for (size_t i = 0; i < KW_COUNT(options); i++)
        setsockopt(fd, options[i].level, options[i].name, &options[i].value, sizeof(int));
}

#include "proxy/runtime/dial.h"

#include "proxy/runtime/address.h"
#include "proxy/runtime/tls.h"

#include <errno.h>
#include <stdio.h>
#include <unistd.h>

struct kw_dial {
    struct kw_worker *worker;
    const struct kw_address *address;
    kw_dial_fn *done; /* NULL once cancelled */
    void *context;
    struct kw_task begin;
    uv_getaddrinfo_t lookup;
    bool looking_up;
    struct addrinfo *found;
    unsigned count, tried, attempt;
    struct kw_socket *socket;
    const char *reason;
};

static void release(struct kw_dial *dial)
{
    uv_freeaddrinfo(dial->found);
    free(dial);
}

static void conclude(struct kw_dial *dial)
{
    dial->done(dial->context, dial->socket, dial->reason);
    release(dial);
}

static void try_next(struct kw_dial *dial);

static const char *failure(const struct kw_socket *socket)
{
    int error = 0;
    socklen_t len = sizeof error;
    if (!socket->unpollable)
        return NULL;
    if (socket->reason)
        return socket->reason;
    getsockopt(socket->fd, SOL_SOCKET, SO_ERROR, &error, &len);
    return uv_strerror(error ? -error : UV_ECONNRESET);
}

static void on_ready(void *context, KW_UNUSED bool readable, KW_UNUSED bool writable)
{
    struct kw_dial *dial = context;
    const struct kw_worker *worker = dial->worker;
    const char *name = worker->config->backend.tls_server_name;
    if ((dial->reason = failure(dial->socket))) {
        kw_socket_close(dial->socket);
        dial->socket = NULL;
        try_next(dial);
    } else if (worker->backend_tls && dial->address->host && !dial->socket->tls) {
        kw_socket_start_tls(dial->socket,
                            kw_tls_session(worker->backend_tls, name ? name : dial->address->host));
    } else {
        conclude(dial);
    }
}

static bool start_connecting(struct kw_dial *dial, const struct sockaddr *address, socklen_t len)
{
    int fd = socket(address->sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd >= 0 && address->sa_family != AF_UNIX)
        kw_socket_tune(fd);
    if (fd < 0 || (connect(fd, address, len) && errno != EINPROGRESS)) {
        dial->reason = uv_strerror(-errno);
        if (fd >= 0)
            close(fd);
        return false;
    }
    dial->reason = "out of memory";
    dial->socket = kw_socket_new(dial->worker, fd, on_ready, dial);
    if (dial->socket)
        kw_socket_want(dial->socket, false, true);
    return dial->socket;
}

static void try_next(struct kw_dial *dial)
{
    while (dial->tried < dial->count) {
        const struct addrinfo *found = dial->found;
        for (unsigned skip = (dial->attempt + dial->tried++) % dial->count; skip && found; skip--)
            found = found->ai_next;
        if (found && start_connecting(dial, found->ai_addr, found->ai_addrlen))
            return;
    }
    conclude(dial);
}

static void on_resolved(uv_getaddrinfo_t *lookup, int status, struct addrinfo *found)
{
    struct kw_dial *dial = KW_CONTAINER(lookup, struct kw_dial, lookup);
    dial->looking_up = false;
    dial->found = found;
    if (!dial->done) {
        release(dial);
        return;
    }
    for (; found; found = found->ai_next)
        dial->count++;
    dial->reason = status ? uv_strerror(status) : NULL;
    try_next(dial);
}

static void resolve(struct kw_dial *dial)
{
    char port[16];
    snprintf(port, sizeof port, "%d", dial->address->port);
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICHOST}, *found;
    if (!getaddrinfo(dial->address->host, port, &hints, &found)) {
        on_resolved(&dial->lookup, 0, found);
        return;
    }
    hints.ai_flags = 0;
    int status = uv_getaddrinfo(&dial->worker->loop, &dial->lookup, on_resolved,
                                dial->address->host, port, &hints);
    dial->looking_up = !status;
    if (status)
        on_resolved(&dial->lookup, status, NULL);
}

static void begin(struct kw_task *task)
{
    struct kw_dial *dial = KW_CONTAINER(task, struct kw_dial, begin);
    const char *path = dial->address->path;
    struct sockaddr_un local;
    if (dial->address->host) {
        resolve(dial);
        return;
    }
    dial->reason = path ? "the path is too long" : "no Sentinel has named it yet";
    if (!path || !kw_address_unix(&local, path) ||
        !start_connecting(dial, (struct sockaddr *)&local, sizeof local))
        conclude(dial);
}

struct kw_dial *kw_dial_start(struct kw_worker *worker, const struct kw_address *address,
                              unsigned attempt, kw_dial_fn *done, void *context)
{
    struct kw_dial *dial = malloc(sizeof *dial);
    if (!dial)
        return NULL;
    *dial = (struct kw_dial){.worker = worker,
                             .address = address,
                             .attempt = attempt,
                             .done = done,
                             .context = context,
                             .begin.run = begin};
    kw_task_defer(worker, &dial->begin);
    return dial;
}

void kw_dial_cancel(struct kw_dial *dial)
{
    if (!dial)
        return;
    kw_task_cancel(&dial->begin);
    kw_socket_close(dial->socket);
    dial->done = NULL;
    if (dial->looking_up)
        uv_cancel((uv_req_t *)&dial->lookup);
    else
        release(dial);
}

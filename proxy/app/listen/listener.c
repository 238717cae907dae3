#include "proxy/app/listen/listener.h"

#include "proxy/app/listen/claim.h"
#include "proxy/app/listen/handover.h"
#include "proxy/app/listen/unix_path.h"
#include "proxy/conn/clients/client.h"
#include "proxy/runtime/address.h"
#include "proxy/runtime/log.h"
#include "proxy/runtime/server.h"
#include "proxy/runtime/socket.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>
#include <utlist.h>

enum {
    BACKLOG = 65535, /* the kernel lowers it to somaxconn */
    FEW_CLIENTS = 64,
    FEW_COSTLY_CLIENTS = 8,
    ACCEPTS_A_TURN = 64
};

struct listener {
    struct kw_listeners *all;
    struct kw_socket *socket;
    bool tls;
    struct kw_unix_path path;
    bool complained; /* that the path cannot be taken back */
    struct kw_claim claim;
    struct kw_handover handover;
    struct listener *next;
};

struct kw_listeners {
    struct kw_worker *worker;
    struct listener *first;
    void (*take)(struct kw_worker *worker, int fd); /* NULL for clients */
    unsigned turn;
    int spare_fd; /* given up for a moment to refuse a client when descriptors run out */
    char refusal[KW_CLAIM_REASON];
};

struct arrival {
    struct kw_message message;
    int fd;
    bool tls;
    struct sockaddr_storage peer;
};

static void refuse(struct listener *listener, int fd)
{
    struct kw_str refusal = KW_STR("-ERR max number of clients reached\r\n");
    KW_METRIC(listener->all->worker, connections_refused)++;
    if (!listener->tls)
        send(fd, refusal.ptr, refusal.len, MSG_NOSIGNAL);
    close(fd);
}

static void arrive(struct kw_message *message, struct kw_worker *worker)
{
    struct arrival *arrival = KW_CONTAINER(message, struct arrival, message);
    kw_client_adopt(worker, arrival->fd, &arrival->peer, arrival->tls);
    free(arrival);
}

static void assign_worker(struct listener *listener, int fd, const struct sockaddr_storage *peer)
{
    struct kw_worker *here = listener->all->worker;
    struct kw_server *server = here->server;
    struct arrival *arrival = malloc(sizeof *arrival);
    if (!arrival || atomic_load(&server->client_count) >= here->config->proxy.max_clients) {
        free(arrival);
        refuse(listener, fd);
        return;
    }
    uint64_t earlier = atomic_fetch_add(&server->client_count, 1);
    *arrival = (struct arrival){{.deliver = arrive}, fd, listener->tls, *peer};
    /* A few clients batch better together, and keep their order across connections. One worker
     * keeps up with one Redis, but not with TLS or a Cluster. */
    bool costly = listener->tls || here->backend_tls || here->backend->clustered;
    bool few =
        here->config->proxy.threads_auto && earlier < (costly ? FEW_COSTLY_CLIENTS : FEW_CLIENTS);
    struct kw_worker *worker =
        few ? here : server->workers[++listener->all->turn % server->threads];
    if (worker == here)
        arrive(&arrival->message, here);
    else
        kw_worker_post(worker, &arrival->message);
}

static int accept_from(const struct listener *listener, struct sockaddr_storage *peer)
{
    socklen_t len = sizeof *peer;
    return accept4(listener->socket->fd, (struct sockaddr *)peer, &len,
                   SOCK_NONBLOCK | SOCK_CLOEXEC);
}

static bool accept_one(struct listener *listener)
{
    struct sockaddr_storage peer = {0};
    int fd = accept_from(listener, &peer);
    if (fd >= 0 && kw_handover_takes(&listener->handover, listener->socket->fd, &peer)) {
        close(fd);
    } else if (fd >= 0 && listener->all->take) {
        listener->all->take(listener->all->worker, fd);
    } else if (fd >= 0) {
        assign_worker(listener, fd, &peer);
    } else if (errno == EMFILE || errno == ENFILE) {
        close(listener->all->spare_fd);
        if ((fd = accept_from(listener, &peer)) >= 0)
            refuse(listener, fd);
        listener->all->spare_fd = open("/dev/null", O_RDONLY | O_CLOEXEC);
    }
    return fd >= 0;
}

static void on_ready(void *listener, KW_UNUSED bool readable, KW_UNUSED bool writable)
{
    for (int i = 0; i < ACCEPTS_A_TURN && accept_one(listener); i++)
        continue;
}

static int listen_at(const struct sockaddr *address, socklen_t len)
{
    static const int on = 1;
    int fd = socket(address->sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -errno;
    if (address->sa_family != AF_UNIX) {
        kw_socket_tune(fd);
        setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
        setsockopt(fd, SOL_SOCKET, SO_REUSEPORT, &on, sizeof on);
    }
    if (address->sa_family == AF_INET6)
        setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &on, sizeof on);
    if (!bind(fd, address, len) && !listen(fd, BACKLOG))
        return fd;
    int error = errno;
    close(fd);
    return -error;
}

static struct kw_service service_of(const struct kw_listeners *all, bool tls)
{
    return (struct kw_service){&all->worker->config->backend.url, all->take ? KW_SERVES_HTTP
                                                                  : tls     ? KW_SERVES_TLS
                                                                            : KW_SERVES_RESP};
}

static struct listener *add(struct kw_listeners *all, int fd, bool tls)
{
    struct listener *listener = calloc(1, sizeof *listener);
    if (!listener) {
        close(fd);
        return NULL;
    }
    if (!(listener->socket = kw_socket_new(all->worker, fd, on_ready, listener))) {
        free(listener);
        return NULL;
    }
    listener->all = all;
    listener->tls = tls;
    LL_PREPEND(all->first, listener);
    kw_socket_want(listener->socket, true, false);
    return listener;
}

/* Over an existing socket it binds beside the path and renames, so that the path always leads to a
 * listening process. */
static const char *open_unix(struct kw_listeners *all, const char *path, bool tls)
{
    struct sockaddr_un address;
    struct stat file;
    char beside[sizeof address.sun_path + 2];
    snprintf(beside, sizeof beside, "%s~", path);
    if (!kw_address_unix(&address, beside))
        return uv_strerror(UV_ENAMETOOLONG);
    bool replacing = !lstat(path, &file);
    if (replacing && !S_ISSOCK(file.st_mode))
        return "a file that is no socket is in the way";
    if (replacing && !kw_claim_may_replace(service_of(all, tls), path, &file, all->refusal))
        return all->refusal;
    if (!replacing)
        address.sun_path[strlen(path)] = '\0';
    else if (!lstat(beside, &file) && S_ISSOCK(file.st_mode))
        unlink(beside);
    int fd = listen_at((struct sockaddr *)&address, sizeof address);
    if (fd < 0)
        return uv_strerror(fd);
    struct listener *listener = add(all, fd, tls);
    if (!listener || !(listener->path.name = strdup(path)) || lstat(address.sun_path, &file) ||
        !kw_claim_make(&listener->claim, service_of(all, tls), &file))
        return uv_strerror(-errno);
    listener->path.inode = file.st_ino;
    if (replacing && !lstat(path, &file))
        kw_unix_path_keep_previous(&listener->path, file.st_ino);
    return replacing && rename(beside, path) ? uv_strerror(-errno) : NULL;
}

static int add_tcp(struct kw_listeners *all, int fd, bool tls)
{
    struct stat file;
    struct listener *listener = add(all, fd, tls);
    if (!listener)
        return UV_ENOMEM;
    if (fstat(fd, &file) || !kw_claim_make(&listener->claim, service_of(all, tls),
                                           &(struct stat){.st_ino = file.st_ino}))
        return -errno;
    kw_handover_reset(fd);
    return 0;
}

/* A name may have addresses that this machine lacks, as localhost does without IPv6. */
static const char *open_tcp(struct kw_listeners *all, const struct kw_address *address, bool tls)
{
    char port[16];
    snprintf(port, sizeof port, "%d", address->port);
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_PASSIVE}, *found;
    int status = getaddrinfo(address->host, port, &hints, &found);
    if (status)
        return gai_strerror(status);
    status = UV_EADDRNOTAVAIL;
    bool refused = false;
    for (const struct addrinfo *each = found; each; each = each->ai_next) {
        if ((refused = !kw_claim_may_join(service_of(all, tls), each->ai_addr, each->ai_addrlen,
                                          all->refusal)))
            break;
        int fd = listen_at(each->ai_addr, each->ai_addrlen);
        if (fd == UV_EADDRNOTAVAIL || fd == UV_EAFNOSUPPORT)
            continue;
        if ((status = fd < 0 ? fd : add_tcp(all, fd, tls)))
            break;
    }
    freeaddrinfo(found);
    return refused ? all->refusal : status ? uv_strerror(status) : NULL;
}

static bool open_each(struct kw_listeners *all, const struct kw_addresses *addresses, bool tls)
{
    const char *reason = NULL;
    for (size_t i = 0; i < addresses->count && !reason; i++) {
        const struct kw_address *address = &addresses->items[i];
        char *name = kw_address_name(address);
        reason = address->path ? open_unix(all, address->path, tls) : open_tcp(all, address, tls);
        if (reason)
            kw_log(KW_LOG_ERROR, "cannot listen on %s: %s", name ? name : "?", reason);
        else
            kw_log(KW_LOG_INFO, "listening on %s%s%s", name ? name : "?", tls ? " with TLS" : "",
                   all->take ? " for HTTP" : "");
        free(name);
    }
    return !reason;
}

static void close_one(struct kw_listeners *all, struct listener *listener)
{
    LL_DELETE(all->first, listener);
    if (listener->path.name)
        kw_unix_path_leave(&listener->path);
    kw_handover_end(&listener->handover);
    kw_socket_close(listener->socket);
    kw_claim_drop(&listener->claim);
    free(listener->path.name);
    free(listener);
}

static void close_all(struct kw_listeners *all)
{
    while (all->first)
        close_one(all, all->first);
    close(all->spare_fd);
    free(all);
}

struct kw_listeners *kw_listeners_open(struct kw_worker *worker,
                                       void (*take)(struct kw_worker *worker, int fd))
{
    struct kw_listeners *all = calloc(1, sizeof *all);
    if (!all) {
        kw_log(KW_LOG_ERROR, "cannot listen: out of memory");
        return NULL;
    }
    all->worker = worker;
    all->take = take;
    all->spare_fd = open("/dev/null", O_RDONLY | O_CLOEXEC);
    int lock = kw_claims_lock();
    const struct kw_proxy_config *proxy = &worker->config->proxy;
    if (!open_each(all, take ? &proxy->metrics : &proxy->listen, false) ||
        (!take && !open_each(all, &proxy->tls_listen, true))) {
        close_all(all);
        all = NULL;
    }
    if (lock >= 0)
        close(lock);
    return all;
}

/* May close the listener, in favour of a new one. */
static void take_back(struct listener *listener)
{
    struct kw_listeners *all = listener->all;
    const struct listener *first = all->first;
    const char *path = listener->path.name;
    const char *reason = kw_unix_path_put_back(&listener->path, listener->path.inode)
                             ? NULL
                             : open_unix(all, path, listener->tls);
    if (!reason)
        kw_log(KW_LOG_INFO, "listening on %s again", path);
    else if (!listener->complained)
        kw_log(KW_LOG_ERROR, "cannot listen on %s again: %s", path, reason);
    listener->complained = reason;
    if (all->first != first)
        close_one(all, reason ? all->first : listener);
}

void kw_listeners_tick(struct kw_listeners *listeners)
{
    struct listener *listener, *next;
    LL_FOREACH_SAFE (listeners->first, listener, next) {
        if (!listener->path.name)
            continue;
        kw_unix_path_tidy(&listener->path);
        if (!kw_unix_path_is_vacant(&listener->path))
            continue;
        int lock = kw_claims_try_lock();
        if (lock < 0 && errno == EADDRINUSE)
            return;
        if (kw_unix_path_is_vacant(&listener->path))
            take_back(listener);
        if (lock >= 0)
            close(lock);
    }
}

void kw_listeners_hand_over(struct kw_listeners *listeners)
{
    for (struct listener *listener = listeners->first; listener; listener = listener->next) {
        if (!listener->path.name)
            kw_handover_begin(&listener->handover, listener->socket->fd);
        else
            kw_unix_path_leave(&listener->path);
    }
}

void kw_listeners_close(struct kw_listeners *listeners)
{
    for (struct listener *listener = listeners->first; listener; listener = listener->next)
        for (int i = 0; i < BACKLOG && accept_one(listener); i++)
            continue;
    close_all(listeners);
}

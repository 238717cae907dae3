/* A connected socket, with or without TLS. It is polled rather than made a libuv stream, so that
 * writes come straight from a buffer that keeps growing. */
#pragma once

#include "proxy/runtime/worker.h"

/* A failed socket is reported as ready, and reads as ended once it has nothing left. */
typedef void kw_socket_fn(void *context, bool readable, bool writable);

struct kw_socket {
    int fd;
    int events; /* being polled for */
    struct ssl_st *tls;
    bool wants_read, wants_write;
    bool handshaking;   /* the TLS handshake is under way */
    bool unpollable;    /* it failed, so only reading can tell what is left */
    const char *reason; /* why it failed, as static text; NULL for an orderly end */
    kw_socket_fn *ready;
    void *context;
    struct kw_worker *worker;
    uv_poll_t poll;
    struct kw_task again; /* reports what polling would not */
};

/* Takes the descriptor, which must not block. Returns NULL, having closed it, on failure. */
struct kw_socket *kw_socket_new(struct kw_worker *worker, int fd, kw_socket_fn *ready,
                                void *context);

/* Takes the session. Nothing is reported until the handshake has ended, either way. */
void kw_socket_start_tls(struct kw_socket *socket, struct ssl_st *session);

void kw_socket_want(struct kw_socket *socket, bool read, bool write);

/* Reads once. *input is then what `kept` held, followed by the new bytes; it may lie in the
 * worker's scratch space. Returns the bytes read, 0 at the end, or -EAGAIN. */
ssize_t kw_socket_read(struct kw_socket *socket, struct kw_buf *kept, struct kw_str *input);

/* Leaves `rest`, the end of that input, in `kept`. */
static inline void kw_socket_keep(struct kw_buf *kept, struct kw_str rest)
{
    if (kw_buf_len(kept))
        kw_buf_take(kept, kw_buf_len(kept) - rest.len);
    else
        kw_buf_add(kept, rest);
}

/* Returns how much was taken, or -1 if the socket has failed. Offer the rest again, at least. */
ssize_t kw_socket_write(struct kw_socket *socket, struct kw_str bytes);

/* Whether the peer has yet to acknowledge some of what was written. */
bool kw_socket_has_unsent(const struct kw_socket *socket);

/* Ends the sending side. */
void kw_socket_shut(struct kw_socket *socket);

/* Takes NULL too. Nothing is reported afterwards. */
void kw_socket_close(struct kw_socket *socket);

/* Sets what every TCP connection of the proxy's has; accepted sockets inherit it. */
void kw_socket_tune(int fd);

/* The kernel lets any process of one user listen on the same port, and deals connections out among
 * them. That is only right among proxies of one backend, so each says what its listeners serve.
 *
 * A claim is a few names in the abstract socket namespace, which has the same scope as ports and
 * forgets a process however that ends. The names hold hashes of addresses, and never a login. */
#pragma once

#include "conf/config.h"

#include <sys/socket.h>
#include <sys/stat.h>

struct kw_service {
    const struct kw_url *backend;
    enum {
        KW_SERVES_RESP,
        KW_SERVES_TLS,
        KW_SERVES_HTTP
    } protocol;
};

/* Zero it first. */
struct kw_claim {
    int *fds;
    size_t count;
};

enum {
    KW_CLAIM_REASON = 160
};

/* Keep this descriptor open from a check until the claim is made, so that two processes cannot both
 * pass. */
int kw_claims_lock(void);
int kw_claims_try_lock(void); /* fails with EADDRINUSE instead of waiting */

/* These return false, with the reason, if someone listens there for anything else. */
bool kw_claim_may_join(struct kw_service service, const struct sockaddr *address, socklen_t len,
                       char reason[KW_CLAIM_REASON]);
bool kw_claim_may_replace(struct kw_service service, const char *path, const struct stat *file,
                          char reason[KW_CLAIM_REASON]);

/* Whether a keyweir listens on the unix socket that `file` describes. */
bool kw_claim_exists(const struct stat *file);

/* `file` describes a unix socket's path, or else the socket itself with a device of 0. Returns
 * false with errno set; drop the claim either way. */
KW_MUST_CHECK bool kw_claim_make(struct kw_claim *claim, struct kw_service service,
                                 const struct stat *file);
void kw_claim_drop(struct kw_claim *claim);

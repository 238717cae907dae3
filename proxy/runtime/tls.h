/* OpenSSL contexts and sessions, for both sides of the proxy. */
#pragma once

#include "conf/config.h"

#include <openssl/ssl.h>

/* Each is NULL if that side has no TLS. */
struct kw_tls_contexts {
    SSL_CTX *clients, *backend;
};

/* Reads the certificates. Returns false with the reason in `problems`, and nothing to free. */
KW_MUST_CHECK bool kw_tls_load(struct kw_tls_contexts *contexts, const struct kw_config *config,
                               struct kw_buf *problems);
void kw_tls_free(struct kw_tls_contexts *contexts);

/* `host` is the name or address to verify, or NULL to accept. Returns NULL if memory has run out.
 */
SSL *kw_tls_session(SSL_CTX *context, const char *host);

/* Why the last call failed, as static text. Clears OpenSSL's errors. `session` may be NULL. */
const char *kw_tls_reason(const SSL *session);

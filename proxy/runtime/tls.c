#include "proxy/runtime/tls.h"

#include <openssl/err.h>
#include <openssl/x509v3.h>
#include <uv.h>

const char *kw_tls_reason(const SSL *session)
{
    unsigned long error = ERR_peek_error();
    const char *reason = ERR_SYSTEM_ERROR(error) ? uv_strerror(-ERR_GET_REASON(error))
                                                 : ERR_reason_error_string(error);
    if (session && ERR_GET_REASON(error) == SSL_R_CERTIFICATE_VERIFY_FAILED) {
        long result = SSL_get_verify_result(session);
        reason = result == X509_V_ERR_HOSTNAME_MISMATCH || result == X509_V_ERR_IP_ADDRESS_MISMATCH
                     ? "its certificate is for another host (see tls-server-name)"
                     : X509_verify_cert_error_string(result);
    }
    ERR_clear_error();
    return reason ? reason : "the connection was closed";
}

static bool complain(struct kw_buf *problems, const char *option, const char *path)
{
    kw_buf_printf(problems, "cannot use %s %s: %s", option, path, kw_tls_reason(NULL));
    return false;
}

/* Without this, OpenSSL would ask for an encrypted key's password on the terminal. */
static int no_password(KW_UNUSED char *buffer, KW_UNUSED int size, KW_UNUSED int writing,
                       KW_UNUSED void *data)
{
    return 0;
}

static bool make_context(SSL_CTX **place, const char *certificate, const char *key,
                         struct kw_buf *problems)
{
    SSL_CTX *context = *place = SSL_CTX_new(TLS_method());
    if (!context)
        return complain(problems, "TLS", "at all");
    SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
    SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION | SSL_OP_IGNORE_UNEXPECTED_EOF);
    SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER |
                                  SSL_MODE_RELEASE_BUFFERS);
    SSL_CTX_set_read_ahead(context, 1);
    SSL_CTX_set_default_passwd_cb(context, no_password);
    if (!certificate)
        return true;
    key = key ? key : certificate;
    if (SSL_CTX_use_certificate_chain_file(context, certificate) != 1)
        return complain(problems, "tls-cert", certificate);
    if (SSL_CTX_use_PrivateKey_file(context, key, SSL_FILETYPE_PEM) != 1 ||
        SSL_CTX_check_private_key(context) != 1)
        return complain(problems, "tls-key", key);
    return true;
}

static bool load_for_clients(SSL_CTX **place, const struct kw_proxy_config *proxy,
                             struct kw_buf *problems)
{
    static const unsigned char session_context[] = "keyweir";
    if (!proxy->tls_listen.count)
        return true;
    if (!proxy->tls_cert) {
        kw_buf_printf(problems, "tls-listen needs tls-cert and tls-key");
        return false;
    }
    if (!make_context(place, proxy->tls_cert, proxy->tls_key, problems))
        return false;
    SSL_CTX_set_session_id_context(*place, session_context, sizeof session_context);
    if (!proxy->tls_client_ca)
        return true;
    SSL_CTX_set_verify(*place, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, NULL);
    return SSL_CTX_load_verify_file(*place, proxy->tls_client_ca) == 1 ||
           complain(problems, "tls-client-ca", proxy->tls_client_ca);
}

static bool load_for_backend(SSL_CTX **place, const struct kw_backend_config *backend,
                             struct kw_buf *problems)
{
    if (!backend->url.tls)
        return true;
    if (!make_context(place, backend->tls_cert, backend->tls_key, problems))
        return false;
    SSL_CTX_set_verify(*place, backend->tls_verify ? SSL_VERIFY_PEER : SSL_VERIFY_NONE, NULL);
    if (backend->tls_ca)
        return SSL_CTX_load_verify_file(*place, backend->tls_ca) == 1 ||
               complain(problems, "tls-ca", backend->tls_ca);
    return SSL_CTX_set_default_verify_paths(*place) == 1 ||
           complain(problems, "the system's", "certificate authorities");
}

bool kw_tls_load(struct kw_tls_contexts *contexts, const struct kw_config *config,
                 struct kw_buf *problems)
{
    *contexts = (struct kw_tls_contexts){0};
    if (load_for_clients(&contexts->clients, &config->proxy, problems) &&
        load_for_backend(&contexts->backend, &config->backend, problems))
        return true;
    kw_tls_free(contexts);
    return false;
}

void kw_tls_free(struct kw_tls_contexts *contexts)
{
    SSL_CTX_free(contexts->clients);
    SSL_CTX_free(contexts->backend);
}

SSL *kw_tls_session(SSL_CTX *context, const char *host)
{
    SSL *session = SSL_new(context);
    if (session && !host)
        SSL_set_accept_state(session);
    if (!session || !host)
        return session;
    SSL_set_connect_state(session);
    SSL_set_hostflags(session, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    if (X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(session), host) == 1 ||
        (SSL_set1_host(session, host) == 1 && SSL_set_tlsext_host_name(session, host) == 1))
        return session;
    SSL_free(session);
    return NULL;
}

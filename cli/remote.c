/* A subcommand's connection to a proxy: its URL, TLS, the login, and commands. */
#include "cli/remote.h"

#include "conf/url.h"
#include "proxy/jobs/write.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

enum {
    PROXY_PORT = 6380,
    CONNECT_SECONDS = 5,
    REPLY_SECONDS = 30,
    READ_SIZE = 16 << 10
};

const struct kw_cli_flag kw_remote_flags[] = {
    {"proxy", "URL", "A running proxy, with any login; may repeat (redis://127.0.0.1:6380)"},
    {"db", "N", "The database of a key (0)"},
    {"cacert", "FILE", "For rediss://, the authority to trust instead of the system's"},
    {"cert", "FILE", "For rediss://, a client certificate"},
    {"cert-key", "FILE", "Its private key, if that is in a file of its own"},
    {0},
};

/* Takes a trailing /db off the URL, since kw_url_parse takes only db 0. */
static void take_db(struct kw_str *url, uint64_t *db)
{
    const char *slash = memrchr(url->ptr, '/', url->len);
    int64_t number = 0;
    if (slash && kw_str_starts(*url, KW_STR("redis")) && slash[-1] != '/' &&
        kw_str_to_int(kw_str_of(slash + 1), &number) && number >= 0) {
        *db = (uint64_t)number;
        url->len = (size_t)(slash - url->ptr);
    }
}

static enum kw_exit add_proxy(struct kw_cli *cli, struct kw_str text)
{
    struct kw_remote *remote = &cli->proxies[cli->proxy_count];
    take_db(&text, &remote->db);
    const char *problem = kw_url_parse(&cli->arena, text, PROXY_PORT, &remote->url);
    if (!problem && (remote->url.sentinel_name || remote->url.addresses.count > 1))
        problem = "it names one proxy; repeat the flag for more";
    if (problem)
        return kw_cli_misuse(cli, "invalid --proxy: %s", problem);
    if (!kw_cli_number(cli, "db", &kw_counts, 0, INT32_MAX, &remote->db))
        return KW_EXIT_USAGE;
    kw_url_set_login(&remote->url, NULL, remote->url.password ? NULL : getenv("KEYWEIR_PASSWORD"));
    KW_SCOPED_BUF(name);
    kw_address_print(remote->url.addresses.items, &name);
    remote->name = kw_arena_copy(&cli->arena, kw_buf_str(&name));
    remote->cli = cli;
    cli->proxy_count++;
    return remote->name ? KW_EXIT_DONE : kw_cli_fail("out of memory");
}

enum kw_exit kw_remotes_prepare(struct kw_cli *cli)
{
    cli->proxies = kw_arena_alloc(&cli->arena, (cli->given.count + 1) * sizeof *cli->proxies);
    if (!cli->proxies)
        return kw_cli_fail("out of memory");
    enum kw_exit status = KW_EXIT_DONE;
    for (size_t i = 0; !status && i < cli->given.count; i++) {
        if (!strcmp(cli->given.items[i].option, "proxy"))
            status = add_proxy(cli, kw_str_of(cli->given.items[i].value));
    }
    return status || cli->proxy_count ? status : add_proxy(cli, KW_STR("127.0.0.1"));
}

void kw_remote_close(struct kw_remote *remote)
{
    BIO_free_all(remote->stream);
    redisFree(remote->context);
    kw_buf_free(&remote->unsent);
    *remote = kw_remote_twin(remote);
}

/* With no `cause`, finds it in OpenSSL's errors or errno. Returns false. */
static bool give_up(struct kw_remote *remote, const char *what, const char *cause)
{
    unsigned long error = ERR_peek_error();
    if (!cause && error)
        cause = ERR_SYSTEM_ERROR(error) ? strerror(ERR_GET_REASON(error))
                                        : ERR_reason_error_string(error);
    if (!cause && errno)
        cause = errno == EAGAIN ? "it did not answer in time" : strerror(errno);
    kw_cli_fail("%s: %s: %s", remote->name, what, cause ? cause : "it closed the connection");
    ERR_clear_error();
    kw_remote_close(remote);
    return false;
}

static bool load_certificates(SSL_CTX *tls, const struct kw_cli *cli)
{
    const char *authority = kw_cli_flag(cli, "cacert");
    const char *cert = kw_cli_flag(cli, "cert");
    const char *key = kw_cli_flag(cli, "cert-key");
    SSL_CTX_set_verify(tls, SSL_VERIFY_PEER, NULL);
    if (authority ? !SSL_CTX_load_verify_file(tls, authority)
                  : !SSL_CTX_set_default_verify_paths(tls))
        return false;
    return !cert || (SSL_CTX_use_certificate_chain_file(tls, cert) &&
                     SSL_CTX_use_PrivateKey_file(tls, key ? key : cert, SSL_FILETYPE_PEM));
}

/* hiredis 0.14 has no TLS, so all bytes pass through a chain of OpenSSL's. */
static bool start_tls(struct kw_remote *remote)
{
    char *host = remote->url.addresses.items[0].host;
    SSL_CTX *tls = SSL_CTX_new(TLS_client_method());
    BIO *filter = tls && load_certificates(tls, remote->cli) ? BIO_new_ssl(tls, 1) : NULL;
    SSL_CTX_free(tls);
    if (!filter)
        return give_up(remote, "cannot use the certificate files", NULL);
    SSL *session = NULL;
    BIO_get_ssl(filter, &session);
    remote->stream = BIO_push(filter, remote->stream);
    bool named = X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(session), host) ||
                 (SSL_set1_host(session, host) && SSL_set_tlsext_host_name(session, host));
    if (named && BIO_do_handshake(filter) == 1)
        return true;
    long verdict = SSL_get_verify_result(session);
    return give_up(remote, "TLS failed", verdict ? X509_verify_cert_error_string(verdict) : NULL);
}

static bool open_stream(struct kw_remote *remote)
{
    const struct kw_address *address = remote->url.addresses.items;
    struct timeval patience = {.tv_sec = CONNECT_SECONDS};
    remote->context = address->path
                          ? redisConnectUnixWithTimeout(address->path, patience)
                          : redisConnectWithTimeout(address->host, address->port, patience);
    if (!remote->context || remote->context->err ||
        redisSetTimeout(remote->context, (struct timeval){.tv_sec = REPLY_SECONDS}) != REDIS_OK)
        return give_up(remote, "cannot connect", remote->context ? remote->context->errstr : NULL);
    remote->stream = BIO_new_socket(remote->context->fd, BIO_NOCLOSE);
    errno = 0;
    return !remote->url.tls || start_tls(remote);
}

static bool log_in(struct kw_remote *remote)
{
    const struct kw_url *url = &remote->url;
    if (url->password) {
        struct kw_str password = kw_str_of(url->password);
        KW_SCOPED_REPLY(reply) =
            url->user ? KW_REMOTE_CALL(remote, KW_STR("AUTH"), kw_str_of(url->user), password)
                      : KW_REMOTE_CALL(remote, KW_STR("AUTH"), password);
        if (!reply)
            return false;
    }
    if (!remote->db)
        return true;
    KW_SCOPED_REPLY(reply) =
        KW_REMOTE_CALL(remote, KW_STR("SELECT"), KW_NUMBER((int64_t)remote->db));
    return reply != NULL;
}

static bool connect_and_log_in(struct kw_remote *remote)
{
    struct kw_buf waiting = remote->unsent;
    remote->unsent = (struct kw_buf){0};
    bool ready = open_stream(remote) && log_in(remote);
    kw_buf_free(&remote->unsent);
    remote->unsent = waiting;
    if (!ready)
        kw_remote_close(remote);
    return ready;
}

void kw_remote_send(struct kw_remote *remote, const struct kw_str *argv, size_t argc)
{
    kw_write_command(&remote->unsent, argv, argc);
}

static bool send_and_read(struct kw_remote *remote, void **reply)
{
    size_t count = 0;
    for (errno = 0; kw_buf_len(&remote->unsent); kw_buf_take(&remote->unsent, count)) {
        struct kw_str unsent = kw_buf_str(&remote->unsent);
        if (!BIO_write_ex(remote->stream, unsent.ptr, unsent.len, &count))
            return give_up(remote, "cannot send", NULL);
    }
    while (redisReaderGetReply(remote->context->reader, reply) == REDIS_OK) {
        char bytes[READ_SIZE];
        if (*reply)
            return true;
        errno = 0;
        if (BIO_read_ex(remote->stream, bytes, sizeof bytes, &count))
            redisReaderFeed(remote->context->reader, bytes, count);
        else if (errno != EINTR) /* as after Ctrl-Z and fg */
            return give_up(remote, "no reply", NULL);
    }
    return give_up(remote, "this is not a Redis port", remote->context->reader->errstr);
}

redisReply *kw_remote_read(struct kw_remote *remote)
{
    void *reply = NULL;
    return (remote->context || connect_and_log_in(remote)) && send_and_read(remote, &reply) ? reply
                                                                                            : NULL;
}

static const char *advice(struct kw_str error)
{
    if (kw_str_starts(error, KW_STR("NOAUTH")))
        return " Give the login in --proxy, or set KEYWEIR_PASSWORD.";
    return kw_str_starts(error, KW_STR("ERR unknown command")) ? " (is this keyweir's port?)" : "";
}

redisReply *kw_remote_call(struct kw_remote *remote, const struct kw_str *argv, size_t argc)
{
    kw_remote_send(remote, argv, argc);
    redisReply *reply = kw_remote_read(remote);
    if (!reply || reply->type != REDIS_REPLY_ERROR)
        return reply;
    kw_cli_fail("%s: %s%s", remote->name, reply->str, advice(kw_remote_str(reply)));
    freeReplyObject(reply);
    return NULL;
}

const redisReply *kw_remote_field(const redisReply *pairs, const char *name)
{
    static const redisReply nil = {.type = REDIS_REPLY_NIL};
    for (size_t i = 0; i + 1 < pairs->elements; i += 2) {
        if (kw_str_is(kw_remote_str(pairs->element[i]), name))
            return pairs->element[i + 1];
    }
    return &nil;
}

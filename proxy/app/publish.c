/* Gives the workers their configuration and TLS certificates. */
#include "proxy/app/server.h"
#include "proxy/conn/links/backend.h"
#include "proxy/pipeline/feature.h"
#include "proxy/runtime/log.h"
#include "proxy/runtime/tls.h"

struct publication {
    struct kw_broadcast broadcast;
    struct kw_config *config;
    struct kw_tls_contexts tls;
    bool has_certificates;
};

static void replace_context(SSL_CTX **place, SSL_CTX *context)
{
    if (context)
        SSL_CTX_up_ref(context);
    SSL_CTX_free(*place);
    *place = context;
}

static void give_certificates(struct kw_worker *worker, const struct kw_tls_contexts *tls)
{
    replace_context(&worker->client_tls, tls->clients);
    replace_context(&worker->backend_tls, tls->backend);
}

bool kw_server_load_certificates(struct kw_server *server, struct kw_buf *problems)
{
    struct kw_tls_contexts tls;
    if (!kw_tls_load(&tls, server->control->config, problems))
        return false;
    for (unsigned i = 0; i <= server->threads; i++)
        give_certificates(server->workers[i], &tls);
    kw_tls_free(&tls);
    return true;
}

static void put_in_force(struct kw_broadcast *broadcast, struct kw_worker *worker)
{
    struct publication *publication = KW_CONTAINER(broadcast, struct publication, broadcast);
    struct kw_config *old = worker->config;
    worker->config = kw_config_ref(publication->config);
    if (publication->has_certificates)
        give_certificates(worker, &publication->tls);
    kw_backend_reconfigure(worker);
    for (const struct kw_feature *const *feature = kw_features; *feature; feature++)
        if ((*feature)->reconfigure)
            (*feature)->reconfigure(worker, old);
    kw_config_unref(old);
}

static void conclude(struct kw_broadcast *broadcast)
{
    struct publication *publication = KW_CONTAINER(broadcast, struct publication, broadcast);
    kw_log_configure(&publication->config->proxy);
    kw_config_unref(publication->config);
    kw_tls_free(&publication->tls);
    free(publication);
}

bool kw_server_publish(struct kw_worker *control, struct kw_config *config, struct kw_buf *problems)
{
    struct publication *publication = calloc(1, sizeof *publication);
    if (!publication || (problems && !kw_tls_load(&publication->tls, config, problems))) {
        free(publication);
        return false;
    }
    publication->has_certificates = problems;
    publication->broadcast = (struct kw_broadcast){.visit = put_in_force, .done = conclude};
    publication->config = kw_config_ref(config);
    kw_broadcast_start(&publication->broadcast, control);
    return true;
}

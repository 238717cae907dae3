/* An admin command's trip to the control worker and back. */
#include "proxy/app/reload/reload.h"

#include "conf/text.h"
#include "protocol/write.h"
#include "proxy/conn/clients/client.h"
#include "proxy/runtime/server.h"

#include <stdlib.h>

struct errand {
    struct kw_broadcast broadcast;
    struct kw_admin_request *request;
    kw_reload_work *work;
    struct kw_buf caller;
};

static void do_work(struct kw_broadcast *broadcast, struct kw_worker *control)
{
    struct errand *errand = KW_CONTAINER(broadcast, struct errand, broadcast);
    errand->work(control->reload, errand->request, kw_text_of(&errand->caller));
}

static void pass_by(KW_UNUSED struct kw_broadcast *broadcast, KW_UNUSED struct kw_worker *worker)
{
}

static void finish(struct kw_broadcast *broadcast)
{
    struct errand *errand = KW_CONTAINER(broadcast, struct errand, broadcast);
    if (!kw_buf_len(&errand->request->reply))
        kw_write_error(&errand->request->reply, "ERR keyweir is shutting down");
    kw_admin_finish(errand->request);
    kw_buf_free(&errand->caller);
    free(errand);
}

/* Mailboxes keep their order, so this broadcast reaches each worker after the new config has. */
static void follow_publication(struct kw_broadcast *broadcast)
{
    struct errand *errand = KW_CONTAINER(broadcast, struct errand, broadcast);
    *broadcast = (struct kw_broadcast){.visit = pass_by, .done = finish};
    kw_broadcast_start(broadcast, errand->request->worker);
}

void kw_reload_errand(struct kw_admin_request *request, kw_reload_work *work)
{
    struct errand *errand = malloc(sizeof *errand);
    if (!errand) {
        kw_buf_add(&request->reply, KW_REPLY_NO_MEMORY);
        kw_admin_finish(request);
        return;
    }
    *errand = (struct errand){{.visit = do_work, .done = follow_publication}, request, work, {0}};
    struct kw_str user = kw_client_user(request->client);
    kw_buf_printf(&errand->caller, "%s as ", request->client->address);
    kw_buf_add_escaped(&errand->caller, user.len ? user : KW_STR("default"));
    kw_broadcast_to(&errand->broadcast, request->worker, request->worker->server->control);
}

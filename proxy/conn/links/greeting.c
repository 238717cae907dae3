/* What a link says before any command: who it is, and its protocol and db. Commands wait for the
 * answer, since after a failed AUTH or SELECT they would run as someone else or somewhere else.
 * A capital at the end of a name keeps the command out of clients' MONITOR output. */
#include "protocol/write.h"
#include "proxy/conn/clients/replies.h"
#include "proxy/conn/cluster/topology.h"
#include "proxy/conn/links/inflight.h"
#include "proxy/conn/links/link_life.h"
#include "proxy/conn/links/member_check.h"
#include "proxy/runtime/log.h"

#include <utlist.h>

void kw_link_greet(struct kw_link *link, const struct kw_pool *from)
{
    const struct kw_pool *pool = link->pool;
    link->state = pool ? KW_LINK_GREETING : KW_LINK_READY;
    link->progress_ms = kw_now_ms(link->worker);
    kw_tasks_add(&link->worker->link_writes, &link->write);
    if (!pool)
        return;
    const struct kw_login *login = pool->login;
    struct kw_buf *out = &link->greeting;
    struct kw_str version = pool->resp == 3 ? KW_STR("3") : KW_STR("2");
    /* Redis may have logged the connection in already, as the user that the proxy's certificate
     * names. So a client that sent no AUTH asks for `default` outright: a user that needs no
     * password takes any. */
    if (!from && (login->password.ptr || !login->own))
        KW_WRITE_COMMAND(out, KW_STR("hellO"), version, KW_STR("AUTH"), login->user,
                         login->password.ptr ? login->password : KW_STR(""));
    else if (!from || from->resp != pool->resp)
        KW_WRITE_COMMAND(out, KW_STR("hellO"), version);
    link->greeting_replies += !from || from->resp != pool->resp;
    if (pool->db != (from ? from->db : 0)) {
        kw_write_array(out, 2);
        kw_write_word(out, "selecT");
        kw_write_bulk_int(out, pool->db);
        link->greeting_replies++;
    }
    if (!from)
        link->greeting_replies += kw_member_check_ask(link);
}

static bool has_established_link(const struct kw_login *login)
{
    for (const struct kw_link *link = login->worker->backend->links; link; link = link->next)
        if (link->pool && link->pool->login == login && link->established)
            return true;
    return false;
}

/* Redis closes a deleted user's connections, and leaves them open when a password changes. */
static void close_clients_of_deleted(struct kw_login *login)
{
    struct kw_client *client, *next;
    if (has_established_link(login))
        return;
    HASH_ITER (hh, login->worker->clients, client, next)
        if (client->pool->login == login && client->auth == KW_AUTH_OK)
            kw_client_finish(client);
}

static void on_login_refused(struct kw_link *link, struct kw_str reply)
{
    struct kw_login *login = link->pool->login;
    struct kw_worker *worker = link->worker;
    /* On a Cluster, that says more about a node that has been away than about the login. */
    if (login->own && worker->backend->clustered && !kw_node_is_healthy(worker, link->node) &&
        has_established_link(login)) {
        kw_link_lose(link, "the server there refuses the proxy's login");
        return;
    }
    if (login->own) {
        if (!login->refused && worker->control)
            kw_log(login->password.ptr ? KW_LOG_ERROR : KW_LOG_WARNING,
                   "%s %s; clients are served with their own logins, but whatever needs the "
                   "proxy's own is off",
                   link->node->name,
                   login->password.ptr ? "refuses the proxy's login"
                                       : "needs a password, and the proxy was given none");
        login->refused = true;
        kw_link_refuse(link, reply);
        return;
    }
    login->refused = true;
    if (link->use != KW_LINK_SPARE && kw_spares_find(link->pool, link->node)) {
        kw_link_lose(link, NULL);
        return;
    }
    for (const struct kw_inflight *each = link->first; each; each = each->next)
        if (each->client)
            kw_client_lose(each->client); /* so that it logs in anew */
    kw_link_refuse(link, KW_REPLY_UNREACHABLE);
    close_clients_of_deleted(login);
}

/* Redis refused a link of a borrowed group, so its client goes back to the common links. */
static void leave_lent_group(struct kw_link *link)
{
    struct kw_client *client = NULL;
    for (const struct kw_inflight *each = link->first; each && !client; each = each->next)
        client = kw_inflight_client(each);
    if (client) {
        client->window.group_refused = true;
        client->order.group = KW_GROUP_COMMON;
    }
    kw_link_lose(link, NULL);
}

static void on_refused(struct kw_link *link, struct kw_str error)
{
    if (link->use == KW_LINK_SHARED && link->group >= KW_GROUP_LENT)
        leave_lent_group(link);
    else if (kw_reply_has_code(error, "WRONGPASS") || kw_reply_has_code(error, "NOAUTH"))
        on_login_refused(link, error);
    else
        kw_link_refuse(link, error);
}

static void become_ready(struct kw_link *link)
{
    link->state = KW_LINK_READY;
    kw_buf_free(&link->greeting);
    kw_link_schedule(link);
}

void kw_link_admit(struct kw_link *link)
{
    struct kw_worker *worker = link->worker;
    struct kw_value hello = kw_value_of(kw_buf_str(&link->hello));
    link->redis_id = kw_value_field(hello, "id").number;
    link->pool->login->refused = false;
    link->established = true;
    KW_METRIC(worker, links_opened)++;
    become_ready(link);
    kw_backend_reached(worker, link->node);
    if (!kw_str_is(kw_value_field(hello, "mode").text, "sentinel"))
        kw_backend_greeted(worker, link->pool->login, hello.raw);
    kw_buf_free(&link->hello);
}

void kw_link_greeted(struct kw_link *link, struct kw_str reply)
{
    if (!link->greeting_replies) {
        kw_link_lose(link, "it sent something that is no reply");
        return;
    }
    bool is_id = link->asked_id && !link->established && link->greeting_replies == 1;
    if (kw_reply_is_error(reply) && !is_id) {
        on_refused(link, reply);
        return;
    }
    if (!link->established && !kw_buf_len(&link->hello))
        kw_buf_add(&link->hello, reply);
    if (--link->greeting_replies)
        return;
    if (link->established)
        become_ready(link);
    else if (link->hello.failed)
        kw_link_lose(link, "out of memory");
    else
        kw_member_check_begin(link, kw_buf_str(&link->hello), is_id ? reply : KW_STR(""));
}

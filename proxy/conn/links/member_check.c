#include "proxy/conn/links/member_check.h"

#include "proxy/conn/cluster/members.h"
#include "proxy/conn/cluster/topology.h"
#include "proxy/conn/links/link_life.h"

#define ASK_ID KW_STR("*2\r\n$7\r\nclusteR\r\n$4\r\nMYID\r\n")
#define NOT_A_MEMBER \
    "the server there is not in this Cluster (if the Cluster was replaced on purpose, restart " \
    "keyweir)"

struct kw_member_check {
    struct kw_waiter waiter;
    struct kw_link *link; /* NULL once its connection has ended */
};

static bool is_checked(const struct kw_link *link)
{
    return link != link->node->check_link && kw_members_known(link->worker->server);
}

uint32_t kw_member_check_ask(struct kw_link *link)
{
    if ((link->asked_id = is_checked(link) && !link->pool->login->may_not_ask_id))
        kw_buf_add(&link->greeting, ASK_ID);
    return link->asked_id;
}

static void admit(struct kw_link *link)
{
    link->node->foreign = false;
    kw_link_admit(link);
}

/* It is dialled again while commands wait: the server may be a new node that has yet to join. */
static void turn_away(struct kw_link *link)
{
    link->node->foreign = true;
    kw_link_lose(link, NOT_A_MEMBER);
}

/* A server that is busy or loading says the same to the link's commands, whoever it is. */
static bool is_unavailable(struct kw_link *link, struct kw_str reply)
{
    bool busy = kw_reply_has_code(reply, "BUSY");
    if (!busy && !kw_reply_has_code(reply, "LOADING"))
        return false;
    if (link->out_of_band && !link->node->foreign)
        kw_link_admit(link);
    else
        kw_link_refuse(link, reply);
    return true;
}

static void on_map(struct kw_waiter *waiter, struct kw_str reply)
{
    struct kw_member_check *check = KW_CONTAINER(waiter, struct kw_member_check, waiter);
    struct kw_link *link = check->link;
    free(check);
    if (!link)
        return;
    link->check = NULL;
    struct kw_worker *worker = link->worker;
    struct kw_value map = kw_value_of(reply);
    bool unknowable = kw_reply_has_code(reply, "NOPERM") && kw_topology_is_denied(worker);
    if (kw_reply_is_error(reply) && !unknowable)
        kw_link_clear(&link->node->check_link); /* the next may have another login */
    if (link->state == KW_LINK_CLOSED || is_unavailable(link, reply))
        return;
    if (kw_reply_is_loss(reply))
        kw_link_lose(link, "it did not say which Cluster it is in");
    else if (unknowable || (map.type == '*' && kw_members_update(worker, link->node, map.items)))
        admit(link);
    else
        turn_away(link);
    if (map.type == '*' && link->node->foreign)
        kw_links_drop(worker, link->node);
}

static struct kw_link *check_link_of(struct kw_node *node, struct kw_login *login)
{
    if (!node->check_link)
        node->check_link =
            kw_link_open(kw_topology_pool(login), node, &kw_link_variable, &node->check_link);
    return node->check_link;
}

static void ask_for_map(struct kw_link *link)
{
    struct kw_node *node = link->node;
    if (!check_link_of(node, link->pool->login) || !(link->check = malloc(sizeof *link->check))) {
        kw_link_lose(link, "out of memory");
        return;
    }
    *link->check = (struct kw_member_check){{on_map}, link};
    kw_link_send(node->check_link, NULL, KW_ASK_SLOT_MAP, 1, &link->check->waiter);
}

void kw_member_check_begin(struct kw_link *link, struct kw_str hello, struct kw_str id)
{
    struct kw_worker *worker = link->worker;
    bool clustered = kw_str_is(kw_value_field(kw_value_of(hello), "mode").text, "cluster");
    link->pool->login->may_not_ask_id |= clustered && kw_reply_has_code(id, "NOPERM");
    if (link == link->node->check_link) {
        link->established = true;
        link->state = KW_LINK_READY;
    } else if (!clustered && (worker->backend->clustered || is_checked(link))) {
        turn_away(link);
    } else if (!is_checked(link) || kw_members_include(worker->server, kw_value_of(id).text)) {
        admit(link);
    } else if (!is_unavailable(link, id)) {
        ask_for_map(link);
    }
}

/* An error or a lost connection proves nothing. */
static void on_rechecked(struct kw_waiter *waiter, struct kw_str reply)
{
    struct kw_node *node = KW_CONTAINER(waiter, struct kw_node, recheck);
    struct kw_worker *worker = node->worker;
    struct kw_value answer = kw_value_of(reply);
    bool denied = kw_reply_has_code(reply, "NOPERM");
    if (!node->asked_map && node->check_link &&
        (denied || (answer.type == '$' && !kw_members_include(worker->server, answer.text)))) {
        node->check_link->pool->login->may_not_ask_id |= denied;
        node->asked_map = true;
        kw_link_send(node->check_link, NULL, KW_ASK_SLOT_MAP, 1, waiter);
        return;
    }
    node->rechecking = false;
    if (denied) {
        kw_link_clear(&node->check_link); /* the next may have another login */
    } else if (answer.type == '*' && !kw_members_update(worker, node, answer.items)) {
        node->foreign = true;
        kw_backend_trouble(worker, node, NOT_A_MEMBER);
        kw_links_drop(worker, node);
    }
}

void kw_member_check_tick(struct kw_worker *worker)
{
    struct kw_backend *backend = worker->backend;
    if (worker->ticks % KW_TICKS_A_SECOND || kw_topology_is_denied(worker) ||
        !kw_members_known(worker->server))
        return;
    for (uint32_t i = 0; i < backend->node_count; i++) {
        struct kw_node *node = backend->nodes[i];
        if (node->rechecking || !kw_node_has_link(node, node->check_link) ||
            !check_link_of(node, backend->own_login))
            continue;
        node->asked_map = node->check_link->pool->login->may_not_ask_id;
        node->recheck.done = on_rechecked;
        node->rechecking = true;
        kw_link_send(node->check_link, NULL, node->asked_map ? KW_ASK_SLOT_MAP : ASK_ID, 1,
                     &node->recheck);
    }
}

void kw_member_check_cancel(struct kw_link *link)
{
    if (link->check)
        link->check->link = NULL;
    link->check = NULL;
}

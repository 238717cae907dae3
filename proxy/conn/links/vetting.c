#include "proxy/conn/links/vetting.h"

#include "proxy/conn/cluster/members.h"
#include "proxy/conn/cluster/topology.h"
#include "proxy/conn/links/link_life.h"

#define ASK_ID KW_STR("*2\r\n$7\r\nclusteR\r\n$4\r\nMYID\r\n")
#define STRANGER \
    "the server there is not in this Cluster (if the Cluster was replaced on purpose, restart " \
    "keyweir)"

struct kw_vetting {
    struct kw_waiter waiter;
    struct kw_link *link; /* NULL once its connection has ended */
};

static void on_witness_lost(struct kw_link *link)
{
    link->node->witness = NULL;
}

static const struct kw_link_owner witness_owner = {.lost = on_witness_lost};

/* So that the next one may have another login. */
static void drop_witness(struct kw_node *node)
{
    struct kw_link *witness = node->witness;
    node->witness = NULL;
    if (witness)
        kw_link_close(witness);
}

static bool is_checked(const struct kw_link *link)
{
    return link->owner != &witness_owner && kw_members_known(link->worker->server);
}

uint32_t kw_vetting_ask(struct kw_link *link)
{
    if ((link->asked_id = is_checked(link) && !link->pool->login->may_not_ask_id))
        kw_buf_add(&link->greeting, ASK_ID);
    return link->asked_id;
}

static void admit(struct kw_link *link)
{
    link->node->stranger = false;
    kw_link_admit(link);
}

/* It is dialled again while commands wait: the server may be a new node that has yet to join. */
static void turn_away(struct kw_link *link)
{
    link->node->stranger = true;
    kw_link_lose(link, STRANGER);
}

/* A server that is busy or loading says the same to the link's commands, whoever it is. */
static bool is_unavailable(struct kw_link *link, struct kw_str reply)
{
    bool busy = kw_reply_has_code(reply, "BUSY");
    if (!busy && !kw_reply_has_code(reply, "LOADING"))
        return false;
    if (link->urgent && !link->node->stranger)
        kw_link_admit(link);
    else
        kw_link_refuse(link, reply);
    return true;
}

static void on_map(struct kw_waiter *waiter, struct kw_str reply)
{
    struct kw_vetting *vetting = KW_CONTAINER(waiter, struct kw_vetting, waiter);
    struct kw_link *link = vetting->link;
    free(vetting);
    if (!link)
        return;
    link->vetting = NULL;
    struct kw_worker *worker = link->worker;
    struct kw_value map = kw_value_of(reply);
    bool unknowable = kw_reply_has_code(reply, "NOPERM") && kw_topology_is_denied(worker);
    if (kw_reply_is_error(reply) && !unknowable)
        drop_witness(link->node);
    if (link->state == KW_LINK_CLOSED || is_unavailable(link, reply))
        return;
    if (kw_reply_is_loss(reply))
        kw_link_lose(link, "it did not say which Cluster it is in");
    else if (unknowable || (map.type == '*' && kw_members_update(worker, link->node, map.items)))
        admit(link);
    else
        turn_away(link);
    if (map.type == '*' && link->node->stranger)
        kw_links_sever(worker, link->node);
}

static struct kw_link *witness_of(struct kw_node *node, struct kw_login *login)
{
    if (!node->witness)
        node->witness = kw_link_open(kw_topology_pool(login), node, &witness_owner, NULL);
    return node->witness;
}

static void ask_witness(struct kw_link *link)
{
    struct kw_node *node = link->node;
    if (!witness_of(node, link->pool->login) || !(link->vetting = malloc(sizeof *link->vetting))) {
        kw_link_lose(link, "out of memory");
        return;
    }
    *link->vetting = (struct kw_vetting){{on_map}, link};
    kw_link_send(node->witness, NULL, KW_ASK_SLOT_MAP, 1, &link->vetting->waiter);
}

void kw_vetting_begin(struct kw_link *link, struct kw_str hello, struct kw_str id)
{
    struct kw_worker *worker = link->worker;
    bool clustered = kw_str_is(kw_value_field(kw_value_of(hello), "mode").text, "cluster");
    link->pool->login->may_not_ask_id |= clustered && kw_reply_has_code(id, "NOPERM");
    if (link->owner == &witness_owner) {
        link->established = true;
        link->state = KW_LINK_READY;
    } else if (!clustered && (worker->backend->clustered || is_checked(link))) {
        turn_away(link);
    } else if (!is_checked(link) || kw_members_include(worker->server, kw_value_of(id).text)) {
        admit(link);
    } else if (!is_unavailable(link, id)) {
        ask_witness(link);
    }
}

/* An error or a lost connection proves nothing. */
static void on_rechecked(struct kw_waiter *waiter, struct kw_str reply)
{
    struct kw_node *node = KW_CONTAINER(waiter, struct kw_node, recheck);
    struct kw_worker *worker = node->worker;
    struct kw_value answer = kw_value_of(reply);
    bool denied = kw_reply_has_code(reply, "NOPERM");
    if (!node->asked_map && node->witness &&
        (denied || (answer.type == '$' && !kw_members_include(worker->server, answer.text)))) {
        node->witness->pool->login->may_not_ask_id |= denied;
        node->asked_map = true;
        kw_link_send(node->witness, NULL, KW_ASK_SLOT_MAP, 1, waiter);
        return;
    }
    node->rechecking = false;
    if (denied) {
        drop_witness(node);
    } else if (answer.type == '*' && !kw_members_update(worker, node, answer.items)) {
        node->stranger = true;
        kw_backend_trouble(worker, node, STRANGER);
        kw_links_sever(worker, node);
    }
}

static bool is_in_use(const struct kw_worker *worker, const struct kw_node *node)
{
    for (const struct kw_link *link = worker->backend->links; link; link = link->next)
        if (link->node == node && link->established && link != node->witness)
            return true;
    return false;
}

void kw_vetting_tick(struct kw_worker *worker)
{
    struct kw_backend *backend = worker->backend;
    if (worker->ticks % KW_TICKS_A_SECOND || kw_topology_is_denied(worker) ||
        !kw_members_known(worker->server))
        return;
    for (uint32_t i = 0; i < backend->node_count; i++) {
        struct kw_node *node = backend->nodes[i];
        if (node->rechecking || !is_in_use(worker, node) || !witness_of(node, backend->own_login))
            continue;
        node->asked_map = node->witness->pool->login->may_not_ask_id;
        node->recheck.done = on_rechecked;
        node->rechecking = true;
        kw_link_send(node->witness, NULL, node->asked_map ? KW_ASK_SLOT_MAP : ASK_ID, 1,
                     &node->recheck);
    }
}

void kw_vetting_cancel(struct kw_link *link)
{
    if (link->vetting)
        link->vetting->link = NULL;
    link->vetting = NULL;
}

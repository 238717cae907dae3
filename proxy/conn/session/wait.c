/* WAIT and WAITAOF speak for the writes of their own connection, and the client's went by another.
 * So a write of no consequence goes first on the link that will wait: it lies later in the
 * replication stream than all of the client's, which have been answered. */
#include "protocol/slot.h"
#include "protocol/write.h"
#include "proxy/conn/clients/replies.h"
#include "proxy/conn/cluster/redirect.h"
#include "proxy/conn/session/blocking.h"
#include "proxy/conn/session/own.h"

enum {
    MOST_SLOTS_TRIED = 8
};

struct wait {
    struct kw_local_command errand;
    uint64_t written; /* kw_node_bit of each node */
    uint32_t pending;
    int64_t least[2]; /* WAITAOF has two counts */
    uint32_t counts;
    struct kw_buf error;
};

struct leg {
    struct kw_waiter waiter;
    struct wait *wait;
    struct kw_node *node;
    bool borrowed_login;
    bool by_script; /* Redis is full, and lets a script write once it has deleted */
    unsigned slots_tried;
};

static void leave(struct wait *wait)
{
    if (--wait->pending)
        return;
    __attribute__((cleanup(kw_buf_free))) struct kw_buf reply = wait->error;
    if (!kw_buf_len(&reply)) {
        if (wait->counts > 1)
            kw_write_array(&reply, wait->counts);
        for (uint32_t i = 0; i < wait->counts; i++)
            kw_write_int(&reply, wait->least[i]);
    }
    kw_blocking_end(wait->errand.client);
    kw_local_command_finish(&wait->errand, kw_written(&reply));
}

static void on_counted(struct kw_waiter *waiter, struct kw_str reply)
{
    struct leg *leg = KW_CONTAINER(waiter, struct leg, waiter);
    struct wait *wait = leg->wait;
    struct kw_value value = kw_value_of(reply);
    if (!kw_reply_is_error(reply)) {
        wait->counts = value.type == '*' ? 2 : 1;
        for (uint32_t i = 0; i < wait->counts; i++) {
            int64_t count = value.type == '*' ? kw_value_next(&value.items).number : value.number;
            wait->least[i] = KW_MIN(wait->least[i], count);
        }
    } else if (!kw_buf_len(&wait->error)) {
        kw_buf_add(&wait->error, reply);
    }
    free(leg);
    leave(wait);
}

static void send_wait(struct leg *leg)
{
    const struct kw_local_command *errand = &leg->wait->errand;
    struct kw_backend_request outbound = {errand->call->raw, 1, KW_NO_SLOT, leg->node,
                                          KW_SEND_OWN_LINK | KW_SEND_BLOCKS};
    leg->waiter.done = on_counted;
    kw_route_outbound(errand->client, &outbound, &leg->waiter);
}

static void write_auth(struct kw_buf *out, const struct kw_login *login)
{
    KW_WRITE_COMMAND(out, KW_STR("AUTH"), login->user,
                     login->password.ptr ? login->password : KW_STR(""));
}

/* A new key cannot go in a slot that is moving, so after the first any of the node's is tried. */
static uint16_t marker_slot(const struct leg *leg)
{
    const struct kw_worker *worker = leg->wait->errand.client->worker;
    uint32_t skip = leg->slots_tried ? arc4random_uniform(leg->node->slots) : 0;
    for (int slot = leg->node->first_slot; slot < KW_SLOTS && leg->node->slots; slot++)
        if (kw_backend_node(worker, slot) == leg->node && !skip--)
            return (uint16_t)slot;
    return 0;
}

static void send_marker(struct leg *leg)
{
    struct kw_client *client = leg->wait->errand.client;
    KW_SCOPED_BUF(name);
    KW_SCOPED_BUF(out);
    kw_buf_add(&name, KW_STR(KW_HIDDEN_MARK "wait"));
    bool named = kw_name_pin(&name, marker_slot(leg)) && !name.failed;
    if (leg->borrowed_login)
        write_auth(&out, client->worker->backend->own_login);
    if (leg->by_script)
        KW_WRITE_COMMAND(
            &out, KW_STR("EVAL"),
            KW_STR("redis.call('DEL', KEYS[1]) redis.call('SET', KEYS[1], '', 'PX', 1000)"),
            KW_STR("1"), kw_buf_str(&name));
    else
        KW_WRITE_COMMAND(&out, KW_STR("SET"), kw_buf_str(&name), KW_STR(""), KW_STR("PX"),
                         KW_STR("1000"));
    KW_WRITE_COMMAND(&out, KW_STR("DEL"), kw_buf_str(&name));
    if (leg->borrowed_login)
        write_auth(&out, client->pool->login);
    struct kw_backend_request outbound = {kw_buf_str(&out), leg->borrowed_login ? 4 : 2, KW_NO_SLOT,
                                          leg->node, KW_SEND_OWN_LINK};
    if (leg->borrowed_login) /* newer servers do not answer an AUTH that fails behind others */
        outbound.flags |= KW_SEND_UNTRUSTED;
    if (named && !out.failed)
        kw_route_outbound(client, &outbound, &leg->waiter);
    else
        on_counted(&leg->waiter, KW_REPLY_NO_MEMORY);
}

/* A link that is left with the proxy's login must serve no client again. */
static bool got_login_back(struct kw_client *client, struct kw_str replies)
{
    struct kw_str last = replies;
    while (replies.len)
        last = kw_value_next(&replies).raw;
    if (!kw_reply_is_error(last))
        return true;
    client->pins.sticky = true;
    kw_client_lose(client);
    return false;
}

static void on_marked(struct kw_waiter *waiter, struct kw_str replies)
{
    struct leg *leg = KW_CONTAINER(waiter, struct leg, waiter);
    struct kw_client *client = leg->wait->errand.client;
    if (kw_reply_is_loss(replies) || (leg->borrowed_login && !got_login_back(client, replies))) {
        on_counted(waiter, KW_REPLY_UNCERTAIN);
        return;
    }
    if (leg->borrowed_login)
        kw_value_next(&replies);
    if (!kw_reply_is_error(replies) || kw_reply_has_code(replies, "READONLY")) {
        send_wait(leg);
    } else if (kw_reply_has_code(replies, "NOPERM") && !leg->borrowed_login) {
        leg->borrowed_login = true;
        send_marker(leg);
    } else if (kw_reply_has_code(replies, "OOM") && !leg->by_script) {
        leg->by_script = true;
        send_marker(leg);
    } else if (kw_redirect_find(replies).len) {
        if (++leg->slots_tried < MOST_SLOTS_TRIED)
            send_marker(leg);
        else
            on_counted(waiter,
                       KW_STR("-TRYAGAIN The Cluster is changing, so keyweir cannot WAIT now\r\n"));
    } else if (!kw_reply_has_code(replies, "NOPERM")) {
        on_counted(waiter, kw_value_next(&replies).raw);
    } else {
        on_counted(waiter, KW_STR("-UNSUPPORTED keyweir cannot vouch for these writes: Redis "
                                  "refused the SET that must come before a WAIT; the client's or "
                                  "the proxy's login needs the right to it\r\n"));
    }
}

static void start_leg(struct wait *wait, struct kw_node *node)
{
    struct leg *leg = malloc(sizeof *leg);
    if (!leg) {
        kw_buf_clear(&wait->error);
        kw_buf_add(&wait->error, KW_REPLY_NO_MEMORY);
        return;
    }
    *leg = (struct leg){.waiter = {on_marked}, .wait = wait, .node = node};
    wait->pending++;
    if (wait->written)
        send_marker(leg);
    else
        send_wait(leg);
}

void kw_run_wait(struct kw_client *client, const struct kw_call *call, struct kw_waiter *to)
{
    struct kw_worker *worker = client->worker;
    struct kw_session *session = kw_session_of(client);
    if (client->transaction) {
        kw_route_call(client, call, 0, to);
        return;
    }
    if (!session || client->doubted) {
        client->doubted = false;
        client->wrote = 0;
        kw_client_answer(client, to, session ? KW_REPLY_UNCERTAIN : KW_REPLY_NO_MEMORY);
        return;
    }
    struct wait *wait = kw_local_command_new(client, call, to, sizeof *wait, NULL);
    if (!wait)
        return;
    wait->written = session->waited |= client->wrote;
    wait->pending = 1;
    wait->least[0] = wait->least[1] = INT64_MAX;
    client->wrote = 0;
    kw_local_command_hold(&wait->errand);
    kw_blocking_begin(client);

    /* All links first: a client takes no new one while it has commands in flight. */
    uint64_t chosen = 0;
    for (struct kw_node *node = NULL; (node = kw_backend_next_primary(worker, node));) {
        if (wait->written & kw_node_bit(node))
            kw_own_choose(client, node, true, &(bool){false});
        chosen |= wait->written & kw_node_bit(node);
    }
    for (struct kw_node *node = NULL; (node = kw_backend_next_primary(worker, node));)
        if (chosen & kw_node_bit(node))
            start_leg(wait, node);
    if (!chosen)
        start_leg(wait, worker->backend->primary);
    leave(wait);
}

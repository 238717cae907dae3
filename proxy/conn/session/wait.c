/* WAIT and WAITAOF speak for the writes of their own connection, and the client's went by another.
 * So a write of no consequence goes first on the link that will wait: it lies later in the
 * replication stream than all of the client's, which have been answered. */
#include "protocol/slot.h"
#include "protocol/write.h"
#include "proxy/conn/clients/replies.h"
#include "proxy/conn/cluster/redirect.h"
#include "proxy/conn/session/dedicated.h"
#include "proxy/conn/session/local_command.h"

enum {
    MOST_SLOTS_TRIED = 8
};

struct wait {
    struct kw_local_command local;
    uint64_t written; /* kw_node_bit of each node */
    uint32_t pending;
    int64_t least[2]; /* WAITAOF has two counts */
    uint32_t counts;
    struct kw_buf error;
};

struct node_wait {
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
    kw_blocking_end(wait->local.client);
    kw_local_command_finish(&wait->local, kw_written(&reply));
}

static void on_counted(struct kw_waiter *waiter, struct kw_str reply)
{
    struct node_wait *part = KW_CONTAINER(waiter, struct node_wait, waiter);
    struct wait *wait = part->wait;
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
    free(part);
    leave(wait);
}

static void send_wait(struct node_wait *part)
{
    const struct kw_local_command *local = &part->wait->local;
    struct kw_backend_request outbound = {local->call->raw, 1, KW_NO_SLOT, part->node,
                                          KW_SEND_DEDICATED | KW_SEND_BLOCKS};
    part->waiter.done = on_counted;
    kw_route_outbound(local->client, &outbound, &part->waiter);
}

static void write_auth(struct kw_buf *out, const struct kw_login *login)
{
    KW_WRITE_COMMAND(out, KW_STR("AUTH"), login->user,
                     login->password.ptr ? login->password : KW_STR(""));
}

/* A new key cannot go in a slot that is moving, so after the first any of the node's is tried. */
static uint16_t dummy_slot(const struct node_wait *part)
{
    const struct kw_worker *worker = part->wait->local.client->worker;
    uint32_t skip = part->slots_tried ? arc4random_uniform(part->node->slots) : 0;
    for (int slot = part->node->first_slot; slot < KW_SLOTS && part->node->slots; slot++)
        if (kw_backend_node(worker, slot) == part->node && !skip--)
            return (uint16_t)slot;
    return 0;
}

static void send_dummy_write(struct node_wait *part)
{
    struct kw_client *client = part->wait->local.client;
    KW_SCOPED_BUF(name);
    KW_SCOPED_BUF(out);
    kw_buf_add(&name, KW_STR(KW_HIDDEN_MARK "wait"));
    bool named = kw_name_pin(&name, dummy_slot(part)) && !name.failed;
    if (part->borrowed_login)
        write_auth(&out, client->worker->backend->own_login);
    if (part->by_script)
        KW_WRITE_COMMAND(
            &out, KW_STR("EVAL"),
            KW_STR("redis.call('DEL', KEYS[1]) redis.call('SET', KEYS[1], '', 'PX', 1000)"),
            KW_STR("1"), kw_buf_str(&name));
    else
        KW_WRITE_COMMAND(&out, KW_STR("SET"), kw_buf_str(&name), KW_STR(""), KW_STR("PX"),
                         KW_STR("1000"));
    KW_WRITE_COMMAND(&out, KW_STR("DEL"), kw_buf_str(&name));
    if (part->borrowed_login)
        write_auth(&out, client->pool->login);
    struct kw_backend_request outbound = {kw_buf_str(&out), part->borrowed_login ? 4 : 2,
                                          KW_NO_SLOT, part->node, KW_SEND_DEDICATED};
    if (part->borrowed_login) /* newer servers do not answer an AUTH that fails behind others */
        outbound.flags |= KW_SEND_UNTRUSTED;
    if (named && !out.failed)
        kw_route_outbound(client, &outbound, &part->waiter);
    else
        on_counted(&part->waiter, KW_REPLY_NO_MEMORY);
}

/* A link that is left with the proxy's login must serve no client again. */
static bool got_login_back(struct kw_client *client, struct kw_str replies)
{
    struct kw_str last = replies;
    while (replies.len)
        last = kw_value_next(&replies).raw;
    if (!kw_reply_is_error(last))
        return true;
    client->modes.irreversible = true;
    kw_client_lose(client);
    return false;
}

static void on_dummy_written(struct kw_waiter *waiter, struct kw_str replies)
{
    struct node_wait *part = KW_CONTAINER(waiter, struct node_wait, waiter);
    struct kw_client *client = part->wait->local.client;
    if (kw_reply_is_loss(replies) || (part->borrowed_login && !got_login_back(client, replies))) {
        on_counted(waiter, KW_REPLY_UNCERTAIN);
        return;
    }
    if (part->borrowed_login)
        kw_value_next(&replies);
    if (!kw_reply_is_error(replies) || kw_reply_has_code(replies, "READONLY")) {
        send_wait(part);
    } else if (kw_reply_has_code(replies, "NOPERM") && !part->borrowed_login) {
        part->borrowed_login = true;
        send_dummy_write(part);
    } else if (kw_reply_has_code(replies, "OOM") && !part->by_script) {
        part->by_script = true;
        send_dummy_write(part);
    } else if (kw_redirect_find(replies).len) {
        if (++part->slots_tried < MOST_SLOTS_TRIED)
            send_dummy_write(part);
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

static void start_part(struct wait *wait, struct kw_node *node)
{
    struct node_wait *part = malloc(sizeof *part);
    if (!part) {
        kw_buf_clear(&wait->error);
        kw_buf_add(&wait->error, KW_REPLY_NO_MEMORY);
        return;
    }
    *part = (struct node_wait){.waiter = {on_dummy_written}, .wait = wait, .node = node};
    wait->pending++;
    if (wait->written)
        send_dummy_write(part);
    else
        send_wait(part);
}

void kw_run_wait(struct kw_client *client, const struct kw_call *call, struct kw_waiter *to)
{
    struct kw_worker *worker = client->worker;
    struct kw_session *session = kw_session_of(client);
    if (!session || client->writes_in_doubt) {
        client->writes_in_doubt = false;
        client->wrote = 0;
        kw_client_answer(client, to, session ? KW_REPLY_UNCERTAIN : KW_REPLY_NO_MEMORY);
        return;
    }
    struct wait *wait = kw_local_command_held(client, call, to, sizeof *wait, NULL);
    if (!wait)
        return;
    wait->written = session->waited |= client->wrote;
    wait->pending = 1;
    wait->least[0] = wait->least[1] = INT64_MAX;
    client->wrote = 0;
    kw_blocking_begin(client);

    /* All links first: a client takes no new one while it has commands in flight. */
    uint64_t chosen = 0;
    for (struct kw_node *node = NULL; (node = kw_backend_next_primary(worker, node));) {
        if (wait->written & kw_node_bit(node))
            kw_dedicated_choose(client, node, true, &(bool){false});
        chosen |= wait->written & kw_node_bit(node);
    }
    for (struct kw_node *node = NULL; (node = kw_backend_next_primary(worker, node));)
        if (chosen & kw_node_bit(node))
            start_part(wait, node);
    if (!chosen)
        start_part(wait, worker->backend->primary);
    leave(wait);
}

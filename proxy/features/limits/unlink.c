#include "proxy/features/limits/unlink.h"

#include "protocol/slot.h"
#include "protocol/write.h"
#include "proxy/features/limits/probe.h"

enum {
    /* A plain DEL is always right, so a no may stand for longer than a yes. */
    ALLOWED_MS = 100,
    DENIED_MS = 5000,
    DRY_RUN_AGAIN_MS = 60000,
};

/* Bits of the cached right's value. */
enum {
    ALLOWED = 1,
    BY_TRIAL = 2 /* ACL DRYRUN was refused, so the commands themselves were tried */
};

static void tried(struct kw_query *query, struct kw_str replies)
{
    bool allowed = kw_str_equal(replies, KW_STR(":0\r\n:0\r\n"));
    kw_cached_right_store(query, BY_TRIAL | allowed, allowed ? ALLOWED_MS : DENIED_MS);
}

/* Deletes a name that begins with the client's key and never exists. */
static void try_both(struct kw_query *query)
{
    KW_SCOPED_BUF(name);
    KW_SCOPED_BUF(commands);
    kw_buf_add(&name, query->key);
    kw_buf_add(&name, KW_STR(KW_HIDDEN_MARK "absent"));
    KW_WRITE_COMMAND(&commands, KW_STR("del"), kw_buf_str(&name));
    KW_WRITE_COMMAND(&commands, KW_STR("unlink"), kw_buf_str(&name));
    commands.failed |= name.failed;
    KW_METRIC(query->pool->worker, probes) += 2;
    kw_query_send_as(query->pool, kw_buf_str(&name), query, &commands, 2, tried);
}

static void answered(struct kw_query *query, struct kw_str replies)
{
    if (kw_reply_is_denial(replies) || kw_reply_has_code(replies, "ERR"))
        return try_both(query);
    bool allowed = kw_permission_read(&replies, NULL) == KW_PERMISSION_GRANTED;
    allowed &= kw_permission_read(&replies, NULL) == KW_PERMISSION_GRANTED;
    kw_cached_right_store(query, allowed, allowed ? ALLOWED_MS : DENIED_MS);
}

static void ask_about_both(struct kw_query *query)
{
    struct kw_pool *pool = query->pool;
    KW_SCOPED_BUF(commands);
    KW_PERMISSION_WRITE(&commands, pool->login->user, KW_STR("del"), query->key);
    KW_PERMISSION_WRITE(&commands, pool->login->user, KW_STR("unlink"), query->key);
    KW_METRIC(pool->worker, probes) += 2;
    kw_query_send_as(kw_probe_starts_as_proxy(pool) ? kw_pool_of_proxy(pool->worker, 0, 2) : pool,
                     query->key, query, &commands, 2, answered);
}

static bool is_known(const struct kw_cached_right *right, const struct kw_client *client)
{
    return kw_cached_right_holds(right, client) && client->connected_ms <= right->asked_ms &&
           right->version == client->worker->limits->shared->acl_changes;
}

/* NULL where DEL stays as it is: an observing proxy sends what it is given. */
static struct kw_cached_right *right_for(const struct kw_client *client, const struct kw_call *call)
{
    bool applies = call->argc > 1 && kw_client_rule(client, call->argv[1])->mode == KW_MODE_ENFORCE;
    return applies ? kw_cached_right(client, KW_CACHED_UNLINK) : NULL;
}

bool kw_unlink_ready(struct kw_client *client, const struct kw_call *call)
{
    struct kw_cached_right *right = right_for(client, call);
    if (!right)
        return true;
    /* While deletes keep coming, the answer is renewed before anyone has to wait for it. */
    uint64_t now_ms = kw_now_ms(client->worker);
    bool due = !is_known(right, client) || now_ms + ALLOWED_MS / 2 > right->until_ms;
    struct kw_right_query *renewal =
        due ? kw_cached_right_renew(right, client, call->argv[1]) : NULL;
    if (renewal) {
        renewal->version = client->worker->limits->shared->acl_changes;
        if (right->value & BY_TRIAL && now_ms < right->until_ms + DRY_RUN_AGAIN_MS)
            try_both(&renewal->query);
        else
            ask_about_both(&renewal->query);
    }
    if (is_known(right, client))
        return true;
    if (right->asking)
        kw_client_park(client, &right->parked);
    else
        right->value &= ~ALLOWED;
    return !right->asking;
}

/* Sends the DEL after all if the right to UNLINK has just gone. */
struct fallback {
    struct kw_observer observer;
    size_t len;
    char del[];
};

static struct kw_str unlinked(struct kw_observer *observer, struct kw_str reply,
                              KW_UNUSED struct kw_buf *scratch)
{
    struct fallback *fallback = KW_CONTAINER(observer, struct fallback, observer);
    struct kw_client *client = observer->client;
    struct kw_str bytes = {fallback->del, fallback->len};
    struct kw_call call;
    struct kw_backend_request outbound;
    if (!kw_reply_has_code(reply, "NOPERM"))
        return reply;
    kw_unlink_rights_changed(client->worker);
    /* Once the client has sent more, a second try would run out of order. */
    if (client->pending != 1 || kw_client_is_closed(client) ||
        !kw_limits_parse(client->worker, &bytes, &call) ||
        !kw_backend_request_of(client->worker, &call, &outbound))
        return reply;
    kw_route_outbound(client, &outbound, observer->to);
    return (struct kw_str){0};
}

void kw_unlink_run(struct kw_request *request)
{
    struct kw_client *client = request->client;
    const struct kw_call *del = request->call;
    const struct kw_cached_right *right = right_for(client, del);
    struct kw_call *unlink =
        right && right->value & ALLOWED ? kw_call_changed(del, 0, KW_STR("UNLINK")) : NULL;
    if (!unlink)
        return;
    KW_METRIC(client->worker, deletes_unlinked)++;
    struct fallback *fallback =
        !client->transaction && !client->pending
            ? kw_request_observe(request, sizeof *fallback + del->raw.len, unlinked)
            : NULL;
    if (fallback) {
        fallback->len = del->raw.len;
        memcpy(fallback->del, del->raw.ptr, del->raw.len);
    }
    kw_request_rewrite(request, unlink);
}

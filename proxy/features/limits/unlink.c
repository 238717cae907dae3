#include "proxy/features/limits/unlink.h"

#include "protocol/slot.h"
#include "protocol/write.h"
#include "proxy/features/limits/probe.h"

enum {
    /* A plain DEL is always right, so a no may stand for longer than a yes. */
    ALLOWED_MS = 100,
    DENIED_MS = 5000,
    KEPT_MS = 60000,
};

struct kw_unlink_rights {
    uint64_t pool_id;
    struct kw_pool *pool; /* referenced while `asking` */
    bool asking, allowed;
    bool by_trial; /* the proxy's login may not run ACL DRYRUN */
    uint64_t asked_ms, known_from_ms, known_until_ms;
    unsigned asked_at_change, known_at_change;
    struct kw_buf key;
    struct kw_waiter waiter;
    struct kw_parked parked;
    UT_hash_handle hh;
};

static void ask(struct kw_unlink_rights *rights);

static void finish(struct kw_unlink_rights *rights, bool allowed)
{
    rights->asking = false;
    rights->allowed = allowed;
    rights->known_from_ms = rights->asked_ms;
    rights->known_at_change = rights->asked_at_change;
    rights->known_until_ms = kw_now_ms(rights->pool->worker) + (allowed ? ALLOWED_MS : DENIED_MS);
    kw_buf_free(&rights->key);
    kw_pool_unref(rights->pool);
    kw_parked_release(&rights->parked);
}

static void answered(struct kw_waiter *waiter, struct kw_str answers)
{
    struct kw_unlink_rights *rights = KW_CONTAINER(waiter, struct kw_unlink_rights, waiter);
    if (!rights->by_trial && (kw_reply_is_denial(answers) || kw_reply_has_code(answers, "ERR"))) {
        rights->by_trial = true;
        ask(rights);
        return;
    }
    finish(rights, kw_str_equal(answers, KW_STR("+OK\r\n+OK\r\n")) ||
                       kw_str_equal(answers, KW_STR(":0\r\n:0\r\n")));
}

/* The trial deletes a name that begins with the client's key and never exists. */
static void ask(struct kw_unlink_rights *rights)
{
    struct kw_pool *pool = rights->pool;
    struct kw_worker *worker = pool->worker;
    const struct kw_str names[] = {KW_STR("del"), KW_STR("unlink")};
    KW_SCOPED_BUF(commands);
    if (rights->by_trial)
        kw_buf_add(&rights->key, KW_STR(KW_HIDDEN_MARK "absent"));
    struct kw_str key = kw_buf_str(&rights->key);
    for (size_t i = 0; i < KW_COUNT(names); i++) {
        if (rights->by_trial)
            KW_WRITE_COMMAND(&commands, names[i], key);
        else
            KW_WRITE_COMMAND(&commands, KW_STR("acl"), KW_STR("dryrun"), pool->login->user,
                             names[i], key);
    }
    if (commands.failed || rights->key.failed) {
        finish(rights, false);
        return;
    }
    struct kw_backend_request outbound = {kw_buf_str(&commands), KW_COUNT(names),
                                          .slot = kw_backend_slot(worker, key)};
    KW_METRIC(worker, probes) += outbound.replies;
    bool as_client = rights->by_trial || !kw_probe_starts_as_proxy(pool);
    kw_route_as(as_client ? pool : kw_pool_of_proxy(worker, 0, 2), &outbound, &rights->waiter);
}

static struct kw_unlink_rights *find(const struct kw_client *client)
{
    struct kw_unlink_rights *rights;
    uint64_t id = client->pool->id;
    HASH_FIND_BYHASHVALUE(hh, client->worker->limits->rights, &id, sizeof id, (unsigned)id, rights);
    return rights;
}

static struct kw_unlink_rights *add(const struct kw_client *client)
{
    struct kw_unlink_rights *rights = calloc(1, sizeof *rights);
    if (!rights)
        return NULL;
    uint64_t id = rights->pool_id = client->pool->id;
    rights->waiter.done = answered;
    HASH_ADD_BYHASHVALUE(hh, client->worker->limits->rights, pool_id, sizeof id, (unsigned)id,
                         rights);
    if (rights->hh.tbl)
        return rights;
    free(rights);
    return NULL;
}

static bool is_known(const struct kw_unlink_rights *rights, const struct kw_client *client)
{
    return kw_now_ms(client->worker) < rights->known_until_ms &&
           client->connected_ms <= rights->known_from_ms &&
           rights->known_at_change == client->worker->limits->shared->acl_changes;
}

/* An observing proxy sends what it is given. */
static bool applies(const struct kw_client *client, const struct kw_call *call)
{
    return call->argc > 1 && kw_client_rule(client, call->argv[1])->mode == KW_MODE_ENFORCE;
}

bool kw_unlink_ready(struct kw_client *client, const struct kw_call *call)
{
    if (!applies(client, call))
        return true;
    struct kw_unlink_rights *rights = find(client);
    if (!rights && !(rights = add(client)))
        return true;
    /* While deletes keep coming, the answer is renewed before anyone has to wait for it. */
    uint64_t now_ms = kw_now_ms(client->worker);
    bool due = !is_known(rights, client) || now_ms + ALLOWED_MS / 2 > rights->known_until_ms;
    if (due && !rights->asking) {
        rights->asking = true;
        rights->pool = kw_pool_ref(client->pool);
        rights->asked_ms = now_ms;
        rights->asked_at_change = client->worker->limits->shared->acl_changes;
        kw_buf_add(&rights->key, call->argv[1]);
        ask(rights);
    }
    if (is_known(rights, client) || !rights->asking)
        return true;
    kw_client_park(client, &rights->parked);
    return false;
}

bool kw_unlink_allowed(const struct kw_client *client, const struct kw_call *call)
{
    const struct kw_unlink_rights *rights = applies(client, call) ? find(client) : NULL;
    return rights && rights->allowed;
}

void kw_unlink_rights_changed(struct kw_worker *worker)
{
    worker->limits->shared->acl_changes++;
}

struct fallback {
    struct kw_waiter waiter, *to;
    struct kw_client *client;
    size_t len;
    char del[];
};

static void unlinked(struct kw_waiter *waiter, struct kw_str reply)
{
    struct fallback *fallback = KW_CONTAINER(waiter, struct fallback, waiter);
    struct kw_client *client = fallback->client;
    struct kw_str bytes = {fallback->del, fallback->len};
    struct kw_call call;
    struct kw_backend_request outbound;
    bool denied = kw_reply_has_code(reply, "NOPERM");
    if (denied)
        kw_unlink_rights_changed(client->worker);
    /* Once the client has sent more, a second try would run out of order. */
    if (denied && client->pending == 1 && !kw_client_is_closed(client) &&
        kw_limits_parse(client->worker, &bytes, &call) &&
        kw_backend_request_of(client->worker, &call, &outbound))
        kw_route_outbound(client, &outbound, fallback->to);
    else
        kw_waiter_done(fallback->to, reply);
    free(fallback);
}

struct kw_waiter *kw_unlink_with_fallback(struct kw_client *client, const struct kw_call *call,
                                          struct kw_waiter *to)
{
    /* An earlier stage may have opened this command's own place. */
    bool alone = !client->transaction && client->pending == (to != NULL);
    struct fallback *fallback = alone ? malloc(sizeof *fallback + call->raw.len) : NULL;
    if (!fallback)
        return to;
    *fallback =
        (struct fallback){{unlinked}, kw_client_reply_slot(client, to), client, call->raw.len};
    memcpy(fallback->del, call->raw.ptr, call->raw.len);
    return &fallback->waiter;
}

void kw_unlink_sweep(struct kw_limits *limits, uint64_t now_ms)
{
    struct kw_unlink_rights *rights;
    struct kw_unlink_rights *next;
    HASH_ITER (hh, limits->rights, rights, next) {
        if (!rights->asking && now_ms > rights->known_until_ms + KEPT_MS) {
            /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it cannot follow uthash */
            HASH_DEL(limits->rights, rights);
            free(rights);
        }
    }
}

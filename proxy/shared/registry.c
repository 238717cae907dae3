#include "proxy/shared/registry.h"

#include "protocol/write.h"
#include "proxy/pipeline/rights.h"
#include "proxy/shared/forms.h"
#include "proxy/shared/registry_patterns.h"

#include <stdatomic.h>

enum {
    TIMEOUT_MS = 1000,
    CLUSTER_TIMEOUT_MS = KW_LEASE_MS / 2, /* a dead node must not hold up the others' commands */
    GRACE_MS = 20,                        /* lets waiting commands go after a slow or failed read */
    OUTAGE_MS = 5,                        /* the same, if they will be told of its error */
    DENIED_RETRY_MS = 30000,
    LINGER_MS = 3 * KW_LEASE_MS /* of an entry that has gone: whoever used it will put it back */
};

static atomic_bool any_registry_seen;

struct kw_lease *kw_lease_search(struct kw_leases *leases, uint32_t db)
{
    struct kw_lease *lease;
    HASH_FIND(hh, leases->by_db, &db, sizeof db, lease);
    return lease ? leases->last_found = lease : NULL;
}

struct kw_pool *kw_lease_pool(const struct kw_lease *lease, const struct kw_client *client)
{
    return lease->own_login_denied && client ? kw_pool_get(client->pool->login, lease->db, 2)
                                             : kw_pool_of_proxy(lease->worker, lease->db, 2);
}

bool kw_key_is_listed(struct kw_worker *worker, uint32_t db, struct kw_str key)
{
    const struct kw_lease *lease = kw_lease_find(worker, db);
    return lease && kw_registry_find(&lease->registry, key, false);
}

bool kw_leases_matter(void)
{
    return atomic_load(&any_registry_seen);
}

static void refresh(struct kw_lease *lease)
{
    bool plain = lease->readable;
    KW_EACH_FORM (form, in_use)
        plain = plain && !(*form)->in_use(lease);
    if (lease->db < KW_FAST_DBS)
        lease->worker->leases->plain_until_ms[lease->db] = plain ? lease->renew_ms : 0;
    if (!plain && !atomic_load_explicit(&any_registry_seen, memory_order_relaxed))
        atomic_store(&any_registry_seen, true);
}

void kw_lease_add(struct kw_lease *lease, struct kw_str key)
{
    kw_registry_add(&lease->registry, key, false, kw_now_ms(lease->worker));
    lease->unlisted++;
    refresh(lease);
}

static void end_read(struct kw_lease *lease, uint64_t renew_ms, uint64_t until_ms)
{
    const struct kw_worker *worker = lease->worker;
    bool tells = kw_buf_len(&lease->outage) && !worker->backend->clustered;
    uint64_t grace_ms = kw_now_ms(worker) + (tells ? OUTAGE_MS : GRACE_MS);
    kw_pool_unref(lease->pool);
    lease->pool = NULL;
    kw_buf_free(&lease->whole.fields);
    kw_buf_free(&lease->stamp);
    lease->whole.count = 0;
    lease->renew_ms = lease->outdated ? 0 : KW_MAX(renew_ms, grace_ms);
    lease->until_ms = lease->outdated ? 0 : KW_MAX(until_ms, grace_ms);
    refresh(lease);
    kw_task_cancel(&lease->timeout);
    kw_parked_release(&lease->parked);
}

static void succeed(struct kw_lease *lease)
{
    struct kw_worker *worker = lease->worker;
    lease->loaded = lease->readable = true;
    lease->failing = false;
    kw_buf_free(&lease->outage);
    if (lease->unlisted && kw_now_ms(worker) > LINGER_MS)
        lease->unlisted = kw_registry_prune(&lease->registry, kw_now_ms(worker) - LINGER_MS);
    KW_FORMS_CALL(on_registry_read, lease);
    end_read(lease, lease->asked_ms + KW_LEASE_MS / 2, lease->asked_ms + KW_LEASE_MS);
}

/* Commands go on with what is known. */
static void fail(struct kw_lease *lease, struct kw_str error)
{
    bool denied = kw_reply_is_denial(error) || kw_reply_has_code(error, "WRONGTYPE");
    lease->readable &= !denied;
    lease->failing = !denied;
    kw_buf_clear(&lease->outage);
    if (!lease->loaded && kw_reply_is_outage(error))
        kw_buf_add(&lease->outage, kw_reply_is_loss(error) ? KW_REPLY_UNREACHABLE : error);
    if (denied && lease->pool->login->own) {
        lease->own_login_denied = true;
        lease->denied_until_ms = kw_now_ms(lease->worker) + DENIED_RETRY_MS;
        kw_buf_free(&lease->denied_users);
    } else if (denied) {
        uint64_t user = kw_hash(lease->pool->login->user);
        kw_buf_add(&lease->denied_users, (struct kw_str){(const char *)&user, sizeof user});
    }
    lease->outdated |= denied;
    end_read(lease, 0, 0);
}

static void ask(struct kw_lease *lease, void (*next)(struct kw_lease *, struct kw_str),
                const struct kw_str *argv, size_t argc)
{
    KW_SCOPED_BUF(command);
    kw_write_command(&command, argv, argc);
    lease->next = next;
    kw_ask(lease->pool, KW_REGISTRY, &command, 1, &lease->waiter);
}

static void take_entries(struct kw_lease *lease)
{
    struct kw_value fields = kw_registry_fields(&lease->whole);
    if (lease->whole.fields.failed ||
        !kw_registry_update(&lease->registry, fields, kw_now_ms(lease->worker)))
        return fail(lease, KW_REPLY_NO_MEMORY);
    /* What changed between the pages is caught up with next time. */
    kw_registry_set_stamp(&lease->registry, kw_lease_update_patterns(lease, fields)
                                                ? kw_buf_str(&lease->stamp)
                                                : KW_STR(""));
    lease->unlisted = 1;
    succeed(lease);
}

static void take_page(struct kw_lease *lease, struct kw_str reply)
{
    KW_SCOPED_BUF(command);
    lease->next = take_page;
    if (kw_reply_is_error(reply))
        fail(lease, reply);
    else if (kw_registry_read_on(&lease->whole, reply, &command))
        kw_ask(lease->pool, KW_REGISTRY, &command, 1, &lease->waiter);
    else
        take_entries(lease);
}

static void take_changes(struct kw_lease *lease, struct kw_str reply)
{
    if (kw_reply_is_error(reply))
        return fail(lease, reply);
    struct kw_str items = kw_value_of(reply).items, stamp = kw_value_next(&items).text;
    lease->unlisted = 1;
    if (kw_registry_follow(&lease->registry, kw_value_next(&items).text, stamp,
                           kw_now_ms(lease->worker)))
        return succeed(lease);
    kw_buf_add(&lease->stamp, stamp);
    take_page(lease, KW_STR(""));
}

static void take_stamp(struct kw_lease *lease, struct kw_str reply)
{
    struct kw_value stamp = kw_value_of(reply);
    if (kw_reply_is_error(reply)) {
        fail(lease, reply);
    } else if (stamp.type == '_') {
        take_entries(lease);
    } else if (kw_str_equal(stamp.text, kw_str_of(lease->registry.stamp))) {
        succeed(lease);
    } else if (lease->registry.stamp[0]) {
        ask(lease, take_changes,
            KW_STRS(KW_STR("HMGET"), KW_REGISTRY, KW_STR("stamp"), KW_STR("changes")));
    } else {
        kw_buf_add(&lease->stamp, stamp.text);
        take_page(lease, KW_STR(""));
    }
}

static void ask_for_stamp(struct kw_lease *lease)
{
    ask(lease, take_stamp, KW_STRS(KW_STR("HGET"), KW_REGISTRY, KW_STR("stamp")));
}

static void take_usage(struct kw_lease *lease, struct kw_str reply)
{
    if (kw_value_of(reply).type == ':' || kw_reply_has_code(reply, "ERR") ||
        kw_reply_has_code(reply, "NOPERM"))
        ask_for_stamp(lease);
    else
        take_stamp(lease, reply);
}

static void take_reply(struct kw_waiter *waiter, struct kw_str reply)
{
    struct kw_lease *lease = KW_CONTAINER(waiter, struct kw_lease, waiter);
    lease->next(lease, reply);
}

/* `client` may be NULL. */
static void start_read(struct kw_lease *lease, const struct kw_client *client)
{
    struct kw_worker *worker = lease->worker;
    lease->own_login_denied &= kw_now_ms(worker) < lease->denied_until_ms;
    struct kw_pool *pool = kw_lease_pool(lease, client);
    if (!pool)
        return;
    lease->pool = kw_pool_ref(pool);
    lease->asked_ms = kw_now_ms(worker);
    lease->outdated = false;
    bool hurried = worker->backend->clustered && lease->loaded;
    kw_task_after(worker, &lease->timeout, 1000 * (hurried ? CLUSTER_TIMEOUT_MS : TIMEOUT_MS));
    /* Unlike other reads, MEMORY USAGE of a missing key does not count as a keyspace miss. */
    if (kw_registry_is_empty(&lease->registry) && !lease->patterns)
        ask(lease, take_usage, KW_STRS(KW_STR("MEMORY"), KW_STR("USAGE"), KW_REGISTRY));
    else
        ask_for_stamp(lease);
}

static void time_out(struct kw_task *task)
{
    struct kw_lease *lease = KW_CONTAINER(task, struct kw_lease, timeout);
    struct kw_worker *worker = lease->worker;
    if (lease->loaded || worker->backend->clustered || worker->stopping)
        kw_parked_release(&lease->parked);
    else
        kw_task_after(worker, task, 1000UL * TIMEOUT_MS);
}

static void take_listed(struct kw_registry *registry, struct kw_str key)
{
    const struct kw_lease *lease = KW_CONTAINER(registry, struct kw_lease, registry);
    if (lease->loaded && !lease->worker->stopping)
        KW_FORMS_CALL(on_key_listed, lease, key);
}

static struct kw_lease *open_lease(struct kw_worker *worker, uint32_t db)
{
    struct kw_lease *lease = kw_lease_find(worker, db);
    if (lease || !(lease = malloc(sizeof *lease)))
        return lease;
    *lease = (struct kw_lease){.db = db,
                               .worker = worker,
                               .first_db = db ? open_lease(worker, 0) : NULL,
                               .registry.on_listed = take_listed,
                               .waiter.done = take_reply,
                               .timeout.run = time_out};
    HASH_ADD(hh, worker->leases->by_db, db, sizeof db, lease);
    if (lease->hh.tbl)
        return lease;
    free(lease);
    return NULL;
}

static bool is_denied(const struct kw_lease *lease, const struct kw_client *client)
{
    if (!lease->own_login_denied || kw_now_ms(lease->worker) >= lease->denied_until_ms)
        return false;
    uint64_t user = kw_hash(kw_client_user(client));
    return lease->denied_users.failed ||
           kw_str_contains(kw_buf_str(&lease->denied_users),
                           (struct kw_str){(const char *)&user, sizeof user});
}

static bool registry_node_is_down(const struct kw_worker *worker)
{
    return worker->backend->clustered &&
           kw_backend_node(worker, kw_backend_slot(worker, KW_REGISTRY))->down;
}

/* Starts a read if one is due. Returns whether the client must wait for it. */
static bool renew(struct kw_lease *lease, const struct kw_client *client)
{
    const struct kw_worker *worker = client->worker;
    if (!lease || is_denied(lease, client))
        return false;
    if (kw_now_ms(worker) >= lease->renew_ms && !lease->pool && !worker->stopping)
        start_read(lease, client);
    return kw_now_ms(worker) >= lease->until_ms && lease->timeout.queue &&
           !registry_node_is_down(worker);
}

bool kw_lease_ready(struct kw_client *client)
{
    struct kw_lease *lease = open_lease(client->worker, client->db);
    if (!lease)
        return true;
    bool waits = renew(lease, client), waits_for_first = renew(lease->first_db, client);
    if (waits || waits_for_first)
        kw_client_park(client, waits ? &lease->parked : &lease->first_db->parked);
    return !waits && !waits_for_first;
}

void kw_leases_refresh(struct kw_worker *worker)
{
    for (struct kw_lease *lease = worker->leases->by_db; lease; lease = lease->hh.next)
        refresh(lease);
}

void kw_leases_reconfigure(struct kw_worker *worker)
{
    for (struct kw_lease *lease = worker->leases->by_db; lease; lease = lease->hh.next)
        kw_buf_free(&lease->denied_users);
    kw_leases_refresh(worker);
    KW_FORMS_CALL(forget, worker);
}

void kw_leases_expire(struct kw_worker *worker)
{
    for (struct kw_lease *lease = worker->leases->by_db; lease; lease = lease->hh.next) {
        lease->renew_ms = lease->until_ms = 0;
        lease->outdated = true;
    }
    kw_leases_reconfigure(worker);
}

void kw_leases_tick(struct kw_worker *worker)
{
    uint64_t now = kw_now_ms(worker);
    for (struct kw_lease *lease = worker->leases->by_db; lease; lease = lease->hh.next) {
        /* One more read finds a pattern that went just as it was used, and so puts it back. */
        bool used =
            lease->pattern_used_ms && lease->pattern_used_ms + KW_LEASE_MS / 2 > lease->asked_ms;
        if ((used || now < lease->watched_until_ms) && !lease->pool && now >= lease->renew_ms &&
            !worker->stopping)
            start_read(lease, NULL);
    }
}

static void free_lease(struct kw_lease *lease)
{
    kw_task_cancel(&lease->timeout);
    kw_registry_free(&lease->registry);
    kw_buf_free(&lease->outage);
    kw_buf_free(&lease->denied_users);
    kw_buf_free(&lease->whole.fields);
    kw_buf_free(&lease->stamp);
    kw_lease_free_patterns(lease);
    free(lease);
}

void kw_leases_free(struct kw_worker *worker)
{
    if (!worker->leases)
        return;
    KW_HASH_FREE(worker->leases->by_db, free_lease);
    free(worker->leases);
}

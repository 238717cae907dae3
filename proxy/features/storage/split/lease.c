#include "proxy/features/storage/split/lease.h"

#include "protocol/write.h"
#include "proxy/features/storage/compress/coverage.h"
#include "proxy/features/storage/split/fences.h"
#include "proxy/features/storage/split/jobs/maintenance.h"

#include <stdatomic.h>

enum {
    PATIENCE_MS = 1000,
    CLUSTER_PATIENCE_MS = KW_LEASE_MS / 2, /* a dead node must not hold up the others' commands */
    GRACE_MS = 20, /* lets waiting commands go after a slow or failed read */
    OUTAGE_MS = 5, /* the same, if they will be told of its error */
    DENIED_RETRY_MS = 30000,
    LINGER_MS = 3 * KW_LEASE_MS /* of an entry that has gone: whoever used it will put it back */
};

static atomic_bool any_registry_seen;

struct kw_lease *kw_lease_search(struct kw_split *split, uint32_t db)
{
    struct kw_lease *lease;
    HASH_FIND(hh, split->leases, &db, sizeof db, lease);
    return lease ? split->last_lease = lease : NULL;
}

static void publish_quiet(struct kw_lease *lease)
{
    const struct kw_policy_summary *policy = &lease->split->worker->config->policy->summary;
    lease->coverage = kw_coverage_matters(lease) ? lease->listed : NULL;
    bool quiet = kw_registry_is_empty(&lease->registry) && !lease->coverage && lease->readable &&
                 !policy->has_buckets;
    if (lease->db < KW_QUIET_DBS)
        lease->split->quiet_until_ms[lease->db] = quiet ? lease->renew_ms : 0;
    if (!quiet && !atomic_load_explicit(&any_registry_seen, memory_order_relaxed))
        atomic_store(&any_registry_seen, true);
}

struct kw_entry *kw_lease_add(struct kw_lease *lease, struct kw_str text, bool is_pattern)
{
    struct kw_entry *entry =
        kw_registry_add(&lease->registry, text, is_pattern, kw_now_ms(lease->split->worker));
    lease->unlisted++;
    publish_quiet(lease);
    return entry;
}

static void end_read(struct kw_lease *lease, uint64_t renew_ms, uint64_t until_ms)
{
    const struct kw_worker *worker = lease->split->worker;
    bool tells = kw_buf_len(&lease->outage) && !worker->backend->clustered;
    uint64_t grace_ms = kw_now_ms(worker) + (tells ? OUTAGE_MS : GRACE_MS);
    kw_pool_unref(lease->pool);
    lease->pool = NULL;
    kw_buf_free(&lease->whole.fields);
    kw_buf_free(&lease->stamp);
    lease->whole.count = 0;
    lease->renew_ms = lease->outdated ? 0 : KW_MAX(renew_ms, grace_ms);
    lease->until_ms = lease->outdated ? 0 : KW_MAX(until_ms, grace_ms);
    publish_quiet(lease);
    kw_task_cancel(&lease->patience);
    kw_parked_release(&lease->parked);
}

static void succeed(struct kw_lease *lease)
{
    struct kw_worker *worker = lease->split->worker;
    lease->ever_read = lease->readable = true;
    kw_buf_free(&lease->outage);
    if (lease->unlisted && kw_now_ms(worker) > LINGER_MS)
        lease->unlisted = kw_registry_prune(&lease->registry, kw_now_ms(worker) - LINGER_MS);
    bool only_compresses =
        kw_coverage_has_patterns(lease) && kw_registry_is_empty(&lease->registry);
    if (lease->registry.stamp[0] && !only_compresses &&
        kw_memo_once(lease->split, KW_MEMO_WATCHED, lease->db, kw_str_of(lease->registry.born),
                     1000))
        kw_maintain_db(worker, lease->db);
    end_read(lease, lease->asked_ms + KW_LEASE_MS / 2, lease->asked_ms + KW_LEASE_MS);
}

/* Commands go on with what is known. A marker that they meet is found by its WRONGTYPE. */
static void fail(struct kw_lease *lease, struct kw_str error)
{
    bool denied = kw_reply_has_code(error, "NOAUTH") || kw_reply_has_code(error, "NOPERM") ||
                  kw_reply_has_code(error, "WRONGPASS") || kw_reply_has_code(error, "WRONGTYPE");
    lease->readable &= !denied;
    kw_buf_clear(&lease->outage);
    if (!lease->ever_read && kw_reply_is_outage(error))
        kw_buf_add(&lease->outage, kw_reply_is_loss(error) ? KW_REPLY_UNREACHABLE : error);
    if (denied && lease->pool->login->own) {
        lease->own_login_denied = lease->outdated = true;
        lease->claim_after_ms = kw_now_ms(lease->split->worker) + DENIED_RETRY_MS;
    } else if (denied) {
        kw_memo_set(lease->split, KW_MEMO_DENIED, lease->db, lease->pool->login->user,
                    DENIED_RETRY_MS);
        lease->outdated = true;
    }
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
        !kw_registry_update(&lease->registry, fields, kw_now_ms(lease->split->worker)))
        return fail(lease, KW_REPLY_NO_MEMORY);
    /* What changed between the pages is caught up with next time. */
    kw_registry_set_stamp(&lease->registry, kw_coverage_update(lease, fields)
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
                           kw_now_ms(lease->split->worker)))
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

/* If the proxy's own login may not read the registry, the client's may. */
static void start_read(struct kw_lease *lease, struct kw_login *client_login)
{
    struct kw_worker *worker = lease->split->worker;
    lease->own_login_denied &= kw_now_ms(worker) < lease->claim_after_ms;
    struct kw_pool *pool = lease->own_login_denied && client_login
                               ? kw_pool_get(client_login, lease->db, 2)
                               : kw_pool_of_proxy(worker, lease->db, 2);
    if (!pool)
        return;
    lease->pool = kw_pool_ref(pool);
    lease->asked_ms = kw_now_ms(worker);
    lease->outdated = false;
    bool hurried = worker->backend->clustered && lease->ever_read;
    kw_task_after(worker, &lease->patience, 1000 * (hurried ? CLUSTER_PATIENCE_MS : PATIENCE_MS));
    /* Unlike other reads, MEMORY USAGE of a missing key does not count as a keyspace miss. */
    if (kw_registry_is_empty(&lease->registry) && !kw_coverage_has_patterns(lease))
        ask(lease, take_usage, KW_STRS(KW_STR("MEMORY"), KW_STR("USAGE"), KW_REGISTRY));
    else
        ask_for_stamp(lease);
}

static void lose_patience(struct kw_task *task)
{
    struct kw_lease *lease = KW_CONTAINER(task, struct kw_lease, patience);
    struct kw_worker *worker = lease->split->worker;
    if (lease->ever_read || worker->backend->clustered || worker->stopping)
        kw_parked_release(&lease->parked);
    else
        kw_task_after(worker, task, 1000UL * PATIENCE_MS);
}

static void take_listed(struct kw_registry *registry, struct kw_str key)
{
    const struct kw_lease *lease = KW_CONTAINER(registry, struct kw_lease, registry);
    if (lease->ever_read && !lease->split->worker->stopping)
        kw_fence_if_used(lease->split->worker, lease->db, key);
}

static struct kw_lease *open_lease(struct kw_split *split, uint32_t db, struct kw_lease *first_db)
{
    struct kw_lease *lease = kw_lease_find(split, db);
    if (lease || !(lease = malloc(sizeof *lease)))
        return lease;
    *lease = (struct kw_lease){.db = db,
                               .split = split,
                               .registry.on_listed = take_listed,
                               .listed = kw_coverage_new(lease),
                               .first_db = first_db,
                               .waiter.done = take_reply,
                               .patience.run = lose_patience};
    if (lease->listed)
        HASH_ADD(hh, split->leases, db, sizeof db, lease);
    if (lease->hh.tbl) {
        lease->coverage = kw_coverage_matters(lease) ? lease->listed : NULL;
        return lease;
    }
    kw_coverage_free(lease->listed);
    free(lease);
    return NULL;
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
    if (!lease || (lease->own_login_denied &&
                   kw_memo_has(worker->split, KW_MEMO_DENIED, lease->db, kw_client_user(client))))
        return false;
    if (kw_now_ms(worker) >= lease->renew_ms && !lease->pool && !worker->stopping)
        start_read(lease, client->pool->login);
    return kw_now_ms(worker) >= lease->until_ms && lease->patience.queue &&
           !registry_node_is_down(worker);
}

bool kw_lease_ready(struct kw_client *client)
{
    struct kw_split *split = client->worker->split;
    struct kw_lease *lease = kw_lease_find(split, client->db);
    if (!lease &&
        !(lease = open_lease(split, client->db, client->db ? open_lease(split, 0, NULL) : NULL)))
        return true;
    bool waits = renew(lease, client), waits_for_first = renew(lease->first_db, client);
    if (waits || waits_for_first)
        kw_client_park(client, waits ? &lease->parked : &lease->first_db->parked);
    return !waits && !waits_for_first;
}

void kw_leases_publish(struct kw_split *split)
{
    for (struct kw_lease *lease = split->leases; lease; lease = lease->hh.next)
        publish_quiet(lease);
}

void kw_leases_review(struct kw_split *split)
{
    kw_leases_publish(split);
    kw_memos_forget(split);
}

static void end_all(struct kw_split *split)
{
    for (struct kw_lease *lease = split->leases; lease; lease = lease->hh.next) {
        lease->renew_ms = lease->until_ms = 0;
        lease->outdated = true;
    }
    kw_leases_review(split);
}

struct flush {
    struct kw_waiter waiter;
    struct kw_broadcast broadcast;
    struct kw_worker *worker;
    struct kw_client *held;
    struct kw_waiter *to;
    struct kw_buf reply;
};

static void end_leases(KW_UNUSED struct kw_broadcast *broadcast, struct kw_worker *worker)
{
    end_all(worker->split);
}

static void answer_flush(struct kw_broadcast *broadcast)
{
    struct flush *flush = KW_CONTAINER(broadcast, struct flush, broadcast);
    if (flush->held) {
        kw_waiter_done(flush->to, kw_written(&flush->reply));
        kw_client_release(flush->held);
    }
    kw_buf_free(&flush->reply);
    free(flush);
}

static void flushed(struct kw_waiter *waiter, struct kw_str reply)
{
    struct flush *flush = KW_CONTAINER(waiter, struct flush, waiter);
    end_all(flush->worker->split);
    if (flush->held)
        kw_buf_add(&flush->reply, reply);
    else
        kw_waiter_done(flush->to, reply);
    kw_broadcast_start(&flush->broadcast, flush->worker);
}

void kw_lease_run_flush(struct kw_client *client, const struct kw_call *call, struct kw_waiter *to)
{
    struct flush *flush = atomic_load(&any_registry_seen) ? calloc(1, sizeof *flush) : NULL;
    if (!flush)
        return kw_route(client, call, to);
    flush->waiter.done = flushed;
    flush->broadcast = (struct kw_broadcast){.visit = end_leases, .done = answer_flush};
    flush->worker = client->worker;
    flush->to = kw_client_reply_slot(client, to);
    if (!client->transaction)
        kw_client_hold(flush->held = client);
    kw_route(client, call, &flush->waiter);
}

/* A pattern that went just as it was used is put back after one more read. */
void kw_leases_tick(struct kw_split *split)
{
    for (struct kw_lease *lease = split->leases; lease; lease = lease->hh.next)
        if ((kw_now_ms(split->worker) < lease->watched_until_ms ||
             (lease->used_ms && lease->used_ms + KW_LEASE_MS / 2 > lease->asked_ms)) &&
            !lease->pool && kw_now_ms(split->worker) >= lease->renew_ms && !split->worker->stopping)
            start_read(lease, NULL);
}

void kw_leases_free(struct kw_split *split)
{
    struct kw_lease *lease = split->leases;
    HASH_CLEAR(hh, split->leases);
    for (struct kw_lease *next; lease; lease = next) {
        next = lease->hh.next;
        kw_task_cancel(&lease->patience);
        kw_registry_free(&lease->registry);
        kw_buf_free(&lease->outage);
        kw_buf_free(&lease->whole.fields);
        kw_buf_free(&lease->stamp);
        kw_coverage_free(lease->listed);
        free(lease);
    }
}

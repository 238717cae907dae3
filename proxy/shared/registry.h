/* Each db has a registry: a hash in Redis that lists the keys and patterns under which data may be
 * in a stored form (forms.h). A worker's copy of it is a lease, which holds for KW_LEASE_MS and is
 * renewed while commands come for that db. So whoever lists an entry and waits that long knows that
 * every proxy has it. */
#pragma once

#include "policy/layout/names.h"
#include "policy/layout/registry.h"
#include "proxy/conn/clients/client.h"

enum {
    KW_FAST_DBS = 16
};

struct kw_lease {
    uint32_t db;
    struct kw_worker *worker;
    struct kw_lease *first_db; /* db 0's; NULL for db 0 itself */
    struct kw_registry registry;
    size_t unlisted; /* at least the entries of `registry` that Redis does not list */
    uint64_t renew_ms, until_ms;
    uint64_t watched_until_ms; /* until then it is renewed even while no command comes */
    bool loaded;               /* a read has succeeded */
    bool readable;             /* and none has been denied since */
    bool failing;              /* the last read failed */
    struct kw_buf outage;      /* why none has succeeded yet, as a reply */

    /* While the proxy's login may not read the registry, clients' logins are tried. */
    bool own_login_denied;
    uint64_t denied_until_ms;
    struct kw_buf denied_users; /* hashes of their names */

    /* See registry_patterns.h. */
    struct kw_pattern *patterns;
    struct kw_parked awaiting_patterns;
    struct kw_task patterns_visible;
    uint64_t list_after_ms, pattern_used_ms;

    /* The read in progress. */
    struct kw_pool *pool;
    void (*next)(struct kw_lease *lease, struct kw_str reply);
    struct kw_waiter waiter;
    struct kw_registry_read whole;
    struct kw_buf stamp; /* before its first page */
    uint64_t asked_ms;
    bool outdated;
    struct kw_task timeout;
    struct kw_parked parked;

    UT_hash_handle hh;
};

struct kw_leases {
    uint64_t plain_until_ms[KW_FAST_DBS];
    struct kw_lease *by_db, *last_found;
};

/* Whether no form is in use in the db. For a db past KW_FAST_DBS it always says no. */
static inline bool kw_db_is_plain(const struct kw_worker *worker, uint32_t db)
{
    return db < KW_FAST_DBS && kw_now_ms(worker) < worker->leases->plain_until_ms[db];
}

struct kw_lease *kw_lease_search(struct kw_leases *leases, uint32_t db);

/* NULL if no command has come for the db. */
static inline struct kw_lease *kw_lease_find(const struct kw_worker *worker, uint32_t db)
{
    struct kw_lease *last = worker->leases->last_found;
    return KW_LIKELY(last && last->db == db) ? last : kw_lease_search(worker->leases, db);
}

static inline struct kw_lease *kw_lease_of(const struct kw_client *client)
{
    return kw_lease_find(client->worker, client->db);
}

/* Parks the client, and says no, while the copy for its db is too old to go by. */
bool kw_lease_ready(struct kw_client *client);

/* Whether the first read is under way or has met an outage, so that any key may be in any form. */
static inline bool kw_lease_is_loading(const struct kw_lease *lease)
{
    return !lease->loaded && !lease->own_login_denied &&
           (lease->pool || kw_buf_len(&lease->outage));
}

/* The pool for questions about the db's keys: the proxy's, unless that is denied the registry. */
struct kw_pool *kw_lease_pool(const struct kw_lease *lease, const struct kw_client *client);

/* Whether the registry lists the key under its own name, as it does a split one. */
bool kw_key_is_listed(struct kw_worker *worker, uint32_t db, struct kw_str key);

/* Adds a key that Redis may not list yet. */
void kw_lease_add(struct kw_lease *lease, struct kw_str key);

/* Asks the forms again which dbs they are in use in. */
void kw_leases_refresh(struct kw_worker *worker);

/* The same after a change of policy, when refusals are forgotten too. */
void kw_leases_reconfigure(struct kw_worker *worker);

/* Has every copy read again before it is next used. */
void kw_leases_expire(struct kw_worker *worker);

/* Whether any worker has ever found a db that is not plain. */
bool kw_leases_matter(void);

void kw_leases_tick(struct kw_worker *worker);
void kw_leases_free(struct kw_worker *worker);

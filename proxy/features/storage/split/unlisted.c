/* A key that the proxy's copy of the registry does not list gets the plain command. It may be split
 * all the same: the command was held up for longer than a lease, dbs were swapped, or a marker was
 * renamed. So a reply that a marker would give is kept back while the key is looked at, and if it
 * has one the command, which did nothing, is sent again in its split form. */
#include "policy/layout/forms.h"
#include "protocol/write.h"
#include "proxy/features/storage/split/damage.h"
#include "proxy/features/storage/split/jobs/maintenance.h"
#include "proxy/features/storage/split/lease.h"
#include "proxy/features/storage/split/slow_path.h"
#include "proxy/features/storage/split/stage.h"

#define REPLY_OVERTAKEN \
    KW_STR("-TRYAGAIN The key was split while this command was on its way, and later ones may " \
           "have run; nothing was written\r\n")

enum {
    SEARCH_AGAIN_MS = 200
};

struct search {
    struct kw_waiter waiter;
    struct kw_client *client;
    struct kw_pool *pool;
    struct kw_call *call;
    uint32_t key; /* the index of the one in hand */
    bool found, overtaken;
    struct kw_waiter *to; /* NULL if the client has had its reply */
    struct kw_buf reply;
};

static struct kw_str key_of(const struct search *search)
{
    return search->call->argv[kw_keys_at(kw_call_keys(search->call), search->key)];
}

static void answer(struct kw_waiter *waiter, struct kw_str reply)
{
    struct search *search = KW_CONTAINER(waiter, struct search, waiter);
    if (search->to) {
        search->client->split.retries--;
        kw_waiter_done(search->to, reply);
        kw_client_release(search->client);
    }
    kw_pool_unref(search->pool);
    kw_buf_free(&search->reply);
    free(search->call);
    free(search);
}

static void take_type(struct kw_waiter *waiter, struct kw_str reply);

static void look(struct search *search)
{
    if (search->key < kw_keys_count(kw_call_keys(search->call))) {
        KW_SCOPED_BUF(command);
        KW_WRITE_COMMAND(&command, KW_STR("TYPE"), key_of(search));
        search->waiter.done = take_type;
        kw_ask(search->pool, key_of(search), &command, 1, &search->waiter);
    } else if (!search->found || !search->to) {
        answer(&search->waiter, kw_written(&search->reply));
    } else if (search->overtaken || search->client->pool->db != search->pool->db) {
        answer(&search->waiter, REPLY_OVERTAKEN);
    } else {
        KW_METRIC(search->client->worker, split_reads_repeated)++;
        search->waiter.done = answer;
        kw_slow_path_as_plain(search->client, search->call, &search->waiter);
    }
}

static void take_marker(struct kw_waiter *waiter, struct kw_str reply)
{
    struct search *search = KW_CONTAINER(waiter, struct search, waiter);
    struct kw_split *split = search->pool->worker->split;
    struct kw_lease *lease = kw_lease_find(split, search->pool->db);
    struct kw_marker marker;
    if (kw_marker_of_reply(reply, &marker) == KW_NO_MARKER) {
        kw_memo_set(split, KW_MEMO_SEARCHED, lease->db, key_of(search), SEARCH_AGAIN_MS);
    } else {
        search->found = true;
        if (!kw_registry_match(&lease->registry, key_of(search))) {
            kw_lease_add(lease, key_of(search), false);
            kw_damage_audit(search->pool->worker, lease->db, key_of(search), KW_AUDIT_CHEAPLY,
                            &kw_ignore); /* it may have come without its buckets */
            kw_maintain_key(search->pool, key_of(search), true);
        }
    }
    search->key++;
    look(search);
}

static void take_type(struct kw_waiter *waiter, struct kw_str reply)
{
    struct search *search = KW_CONTAINER(waiter, struct search, waiter);
    if (!kw_str_equal(reply, KW_REPLY_STREAM))
        return take_marker(waiter, KW_STR(""));
    KW_SCOPED_BUF(command);
    kw_marker_ask(&command, key_of(search));
    waiter->done = take_marker;
    kw_ask(search->pool, key_of(search), &command, 1, waiter);
}

static bool is_on_hash_or_set(const struct kw_command *command)
{
    return command->type == KW_TYPE_HASH || command->type == KW_TYPE_SET;
}

/* Whether any of these commands could act on the key. Those on hashes and sets cannot: they meet
 * the marker too, and are sent again in their turn. */
static bool may_act_on(struct kw_str commands, struct kw_str key)
{
    if (key.len && !kw_str_contains(commands, key))
        return false;
    for (struct kw_value command; (command = kw_value_next(&commands)).type;) {
        struct kw_str name = kw_value_next(&command.items).text;
        const struct kw_command *known = kw_command_find(&name, 1);
        if (known->flags & KW_READS ||
            (is_on_hash_or_set(known) && known->effect != KW_EFFECT_RESULT))
            continue;
        for (struct kw_value argument; (argument = kw_value_next(&command.items)).type;)
            if (kw_str_equal(argument.text, key))
                return true;
    }
    return false;
}

/* Whether sending the command again could change the order in which the client's take effect. */
static bool is_overtaken(const struct kw_notice *notice)
{
    const struct kw_client *client = notice->client;
    if (client->order.backlog.first || client->transaction ||
        client->holds > client->split.retries || client->split.owed > client->split.retries)
        return true;
    struct kw_keys keys = kw_call_keys(&notice->call);
    for (uint32_t at = 0; at < kw_keys_count(keys); at++)
        if (may_act_on(notice->later, notice->call.argv[kw_keys_at(keys, at)]))
            return true;
    return false;
}

static bool has_unsearched_key(const struct kw_client *client, const struct kw_call *call)
{
    struct kw_keys keys = kw_call_keys(call);
    for (uint32_t at = 0; at < kw_keys_count(keys); at++)
        if (!kw_memo_has(client->worker->split, KW_MEMO_SEARCHED, client->pool->db,
                         call->argv[kw_keys_at(keys, at)]))
            return true;
    return false;
}

void kw_split_notice(struct kw_notice *notice)
{
    const struct kw_call *call = &notice->call;
    struct kw_client *client = notice->client;
    struct kw_worker *worker = client->worker;
    if (!(is_on_hash_or_set(call->command) || call->command->id == KW_CMD_TYPE) ||
        !kw_form_met_marker(call, notice->head) || worker->stopping || client->split.guesses ||
        (notice->waiter && kw_slow_path_owns(client, *notice->waiter)))
        return;
    uint32_t db = client->pool->db;
    const struct kw_lease *lease = kw_lease_find(worker->split, db);
    if (!lease || !has_unsearched_key(client, call))
        return;
    struct kw_pool *pool = lease->own_login_denied ? kw_pool_get(client->pool->login, db, 2)
                                                   : kw_pool_of_proxy(worker, db, 2);
    struct search *search = pool ? malloc(sizeof *search) : NULL;
    struct kw_call *copy = search ? kw_call_copy(call) : NULL;
    if (!copy)
        return free(search);
    *search = (struct search){.client = client, .pool = kw_pool_ref(pool), .call = copy};
    if (notice->waiter && kw_form_of(call)) {
        search->overtaken = is_overtaken(notice);
        search->to = kw_notice_take(notice);
    }
    if (search->to) {
        kw_buf_add(&search->reply, notice->head);
        client->split.retries++;
        kw_client_hold(client);
    }
    look(search);
}

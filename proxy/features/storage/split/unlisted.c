/* A key that the proxy's copy of the registry does not list gets the plain command. It may be split
 * all the same: the command was held up for longer than a lease, dbs were swapped, or a marker was
 * renamed. So a reply that a marker would give is kept back while the key is looked at, and if it
 * has one the command, which did nothing, is sent again in its split variant. */
#include "policy/layout/variants.h"
#include "protocol/write.h"
#include "proxy/features/storage/split/damage.h"
#include "proxy/features/storage/split/form.h"
#include "proxy/features/storage/split/jobs/maintenance.h"
#include "proxy/features/storage/split/order.h"
#include "proxy/features/storage/split/slow_path.h"

#define REPLY_OVERTAKEN \
    KW_STR("-TRYAGAIN The key was split while this command was on its way, and later ones may " \
           "have run; nothing was written\r\n")

enum {
    SEARCH_AGAIN_MS = 200
};

struct marker_search {
    struct kw_query query; /* about the key in hand */
    struct kw_client *client;
    struct kw_call *call;
    uint32_t next_key;
    bool found, overtaken;
    struct kw_waiter *to; /* NULL if the client has had its reply */
    struct kw_buf reply;
};

static struct kw_str end_retry(struct kw_observer *observer, struct kw_str reply,
                               KW_UNUSED struct kw_buf *scratch)
{
    kw_split_end(observer->client, KW_RETRYING);
    return reply;
}

static void answer_or_retry(struct marker_search *search)
{
    struct kw_client *client = search->client;
    bool overtaken = search->overtaken || client->pool->db != search->query.pool->db;
    struct kw_observer *retry = search->found && !overtaken
                                    ? kw_observer_new(client, search->to, sizeof *retry, end_retry)
                                    : NULL;
    if (retry) {
        KW_METRIC(client->worker, split_reads_repeated)++;
        return kw_slow_path_as_plain(client, search->call, &retry->waiter);
    }
    kw_split_end(client, KW_RETRYING);
    kw_waiter_done(search->to, !search->found ? kw_written(&search->reply)
                               : overtaken    ? REPLY_OVERTAKEN
                                              : KW_REPLY_NO_MEMORY);
}

static kw_query_fn take_type;

static void look_at_next_key(struct marker_search *search)
{
    struct kw_keys keys = kw_call_keys(search->call);
    if (search->next_key < kw_keys_count(keys)) {
        search->query.key = search->call->argv[kw_keys_at(keys, search->next_key++)];
        return KW_QUERY_CALL(&search->query, take_type, KW_STR("TYPE"), search->query.key);
    }
    if (search->to)
        answer_or_retry(search);
    kw_buf_free(&search->reply);
    free(search->call);
}

static void take_marker(struct kw_query *query, struct kw_str reply)
{
    struct marker_search *search = (struct marker_search *)query;
    struct kw_worker *worker = query->pool->worker;
    struct kw_lease *lease = kw_lease_find(worker, query->pool->db);
    struct kw_marker marker;
    if (kw_marker_of_reply(reply, &marker) == KW_NO_MARKER) {
        kw_memo_set(worker->split, KW_MEMO_SEARCHED, lease->db, query->key, SEARCH_AGAIN_MS);
    } else {
        search->found = true;
        if (!kw_registry_match(&lease->registry, query->key)) {
            kw_lease_add(lease, query->key);
            /* It may have come without its buckets. */
            kw_damage_audit(worker, lease->db, query->key, KW_AUDIT_CHEAPLY, &kw_ignore);
            kw_maintain_key(query->pool, query->key, true);
        }
    }
    look_at_next_key(search);
}

static void take_type(struct kw_query *query, struct kw_str reply)
{
    if (!kw_str_equal(reply, KW_REPLY_STREAM))
        return take_marker(query, KW_STR(""));
    KW_SCOPED_BUF(command);
    kw_marker_ask(&command, query->key);
    kw_query_send(query, &command, 1, take_marker);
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
            (kw_type_can_split(known->type) && known->effect != KW_EFFECT_RESULT))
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
    if (client->order.backlog.first || client->transaction || client->holds ||
        kw_split_owed(client) > kw_split_count(client, KW_RETRYING))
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
    if (!(kw_type_can_split(call->command->type) || call->command->id == KW_CMD_TYPE) ||
        !kw_variant_met_marker(call, notice->head) || worker->stopping ||
        kw_split_count(client, KW_READING_OPTIMISTICALLY) ||
        (notice->waiter && kw_slow_path_owns(client, *notice->waiter)))
        return;
    const struct kw_lease *lease = kw_lease_find(worker, client->pool->db);
    if (!lease || !has_unsearched_key(client, call) || !kw_split_client_of(client))
        return;
    struct kw_call *copy = kw_call_copy(call);
    struct marker_search *search =
        copy ? kw_query_new(kw_lease_pool(lease, client), KW_STR(""), sizeof *search) : NULL;
    if (!search)
        return free(copy);
    search->client = client;
    search->call = copy;
    if (notice->waiter && kw_variant_of(call)) {
        search->overtaken = is_overtaken(notice);
        search->to = kw_notice_take(notice);
    }
    if (search->to) {
        kw_buf_add(&search->reply, notice->head);
        kw_split_begin(client, KW_RETRYING);
    }
    look_at_next_key(search);
}

#include "proxy/split/claims.h"

#include "policy/layout/forms.h"
#include "policy/layout/marker.h"
#include "policy/layout/scripts.h"
#include "proxy/core/log.h"
#include "proxy/split/background/keeper.h"
#include "proxy/split/stage.h"

#include <stdio.h>

enum {
    REFUSED_RETRY_MS = 2000,
    SEARCH_AGAIN_MS = 200
};

struct claim {
    struct kw_waiter waiter;
    struct kw_lease *lease;
    struct kw_entry *entry;
};

/* A question about one key. */
struct probe {
    struct kw_waiter waiter;
    struct kw_lease *lease;
    struct kw_lane *lane;
    struct kw_str key;
    char bytes[];
};

void kw_claim_write(struct kw_split *split, struct kw_buf *out, struct kw_str field, bool is_new)
{
    kw_script_start(out, &kw_script_register, 1, 3);
    kw_write_bulk(out, KW_REGISTRY);
    kw_write_bulk(out, field);
    kw_split_write_random(split, out);
    kw_write_word(out, is_new ? "new" : "");
}

static void refuse(struct kw_lease *lease, struct kw_str error)
{
    lease->claim_after_ms = kw_now_ms(lease->split->worker) + REFUSED_RETRY_MS;
    struct kw_str reason = kw_value_of(error).text;
    if (kw_memo_once(lease->split, KW_MEMO_LEFT_ALONE, lease->db, reason, 600000))
        kw_log(KW_LOG_WARNING, "new keys in db %u are not being split: %.*s", lease->db,
               (int)reason.len, reason.ptr);
}

static void claimed(struct kw_waiter *waiter, struct kw_str reply)
{
    struct claim *claim = KW_CONTAINER(waiter, struct claim, waiter);
    struct kw_lease *lease = claim->lease;
    struct kw_entry *entry = claim->entry;
    free(claim);
    entry->claiming = false;
    struct kw_value result = kw_value_of(reply);
    if (result.type == '*' && result.number == 2) {
        int64_t age_ms = kw_value_next(&result.items).number;
        struct kw_str born = kw_value_next(&result.items).text;
        entry->seen_ms = kw_now_ms(lease->split->worker);
        entry->ripe_ms = entry->seen_ms + KW_LEASE_MS - KW_MIN(KW_MAX(age_ms, 0), KW_LEASE_MS);
        snprintf(lease->registry.born, sizeof lease->registry.born, "%.*s", (int)born.len,
                 born.ptr);
    } else {
        refuse(lease, reply);
    }
    kw_parked_release(&lease->ripening);
}

static void start_claim(struct kw_lease *lease, struct kw_entry *entry, bool is_new)
{
    struct kw_worker *worker = lease->split->worker;
    struct claim *claim = entry->claiming || worker->stopping ? NULL : malloc(sizeof *claim);
    if (!claim)
        return;
    *claim = (struct claim){{claimed}, lease, entry};
    entry->claiming = true;
    KW_SCOPED_BUF(command);
    kw_claim_write(lease->split, &command, entry->field, is_new);
    kw_split_send(kw_lane_of_proxy(worker, lease->db, 2), KW_REGISTRY, &command, &claim->waiter);
}

void kw_claims_restore(struct kw_lease *lease)
{
    for (struct kw_entry *entry = NULL; (entry = kw_registry_next(&lease->registry, entry));) {
        if (!entry->since && entry->used_ms && entry->used_ms + KW_LEASE_MS > lease->asked_ms)
            start_claim(lease, entry, false);
        if (!entry->since)
            entry->used_ms = 0;
    }
}

static struct probe *new_probe(struct kw_lease *lease, struct kw_lane *lane, struct kw_str key)
{
    struct probe *probe = lane ? malloc(sizeof *probe + key.len) : NULL;
    if (probe) {
        *probe = (struct probe){.lease = lease, .lane = kw_lane_ref(lane)};
        probe->key = (struct kw_str){memcpy(probe->bytes, key.ptr, key.len), key.len};
    }
    return probe;
}

static void ask_type(struct probe *probe, void (*done)(struct kw_waiter *, struct kw_str))
{
    KW_SCOPED_BUF(command);
    KW_WRITE_COMMAND(&command, KW_STR("TYPE"), probe->key);
    probe->waiter.done = done;
    kw_split_send(probe->lane, probe->key, &command, &probe->waiter);
}

static void end_probe(struct probe *probe)
{
    kw_lane_unref(probe->lane);
    free(probe);
}

static void take_existence(struct kw_waiter *waiter, struct kw_str reply)
{
    struct probe *probe = KW_CONTAINER(waiter, struct probe, waiter);
    struct kw_lease *lease = probe->lease;
    if (!kw_str_equal(reply, KW_STR("+none\r\n"))) {
        kw_memo_set(lease->split, KW_MEMO_EXISTS, lease->db, probe->key, 2 * KW_LEASE_MS);
        kw_parked_release(&lease->ripening);
    }
    end_probe(probe);
}

static void ripen(struct kw_task *task)
{
    kw_parked_release(&KW_CONTAINER(task, struct kw_lease, ripe)->ripening);
}

/* Only a new key has to wait, so a write to one that exists is let go as soon as that is known. */
static bool wait_until_ripe(struct kw_client *client, struct kw_lease *lease,
                            const struct kw_entry *entry, struct kw_str key)
{
    struct kw_worker *worker = client->worker;
    if (kw_memo_has(worker->split, KW_MEMO_EXISTS, lease->db, key))
        return true;
    kw_client_park(client, &lease->ripening);
    lease->ripe.run = ripen;
    if (entry->ripe_ms && !lease->ripe.queue)
        kw_task_after(worker, &lease->ripe, 1000 * (entry->ripe_ms - kw_now_ms(worker) + 1));
    if (entry->ripe_ms &&
        kw_memo_once(worker->split, KW_MEMO_PROBED, lease->db, key, KW_LEASE_MS)) {
        struct probe *probe = new_probe(lease, kw_lane_of_proxy(worker, lease->db, 2), key);
        if (probe)
            ask_type(probe, take_existence);
    }
    return false;
}

bool kw_claim_ready(struct kw_client *client, const struct kw_call *call)
{
    struct kw_worker *worker = client->worker;
    const struct kw_policy *policy = worker->config->policy;
    const struct kw_form *form = policy->summary.has_buckets ? kw_form_of(call) : NULL;
    if (!form || call->command->type == KW_TYPE_ANY)
        return true;
    bool moves = form->syntax == KW_FORM_MOVE;
    struct kw_str key = call->argv[moves ? 2 : 1];
    struct kw_lease *lease = kw_lease_find(worker->split, client->db);
    if (!lease || kw_now_ms(worker) < lease->claim_after_ms || worker->stopping)
        return true;
    struct kw_entry *entry = kw_registry_match(&lease->registry, key);
    if (entry && entry->ripe_ms && kw_now_ms(worker) >= entry->ripe_ms)
        return true;

    const struct kw_rule *rule = kw_client_rule(client, key);
    if (!kw_rule_fixed_buckets(rule) || !kw_key_can_split(key, worker->backend.clustered))
        return true;
    if (!entry && !(entry = kw_lease_add(lease, kw_rule_pattern(policy, rule, key), true)))
        return true;
    if (!entry->ripe_ms)
        start_claim(lease, entry, true);
    bool coming = entry->claiming || entry->ripe_ms > kw_now_ms(worker);
    return !coming || !(moves || form->effect == 'g') || wait_until_ripe(client, lease, entry, key);
}

uint32_t kw_claim_buckets(struct kw_client *client, struct kw_str key)
{
    struct kw_worker *worker = client->worker;
    uint32_t buckets = kw_rule_fixed_buckets(kw_client_rule(client, key));
    struct kw_lease *lease = kw_lease_find(worker->split, client->db);
    struct kw_entry *entry = buckets && lease ? kw_lease_match(lease, key) : NULL;
    uint64_t now = kw_now_ms(worker);
    if (!entry || !entry->ripe_ms || now < entry->ripe_ms || now >= lease->until_ms ||
        lease->registry.unknown_version)
        return 0;
    entry->used_ms = lease->used_ms = now;
    return buckets;
}

static void take_marker(struct kw_waiter *waiter, struct kw_str reply)
{
    struct probe *probe = KW_CONTAINER(waiter, struct probe, waiter);
    struct kw_marker marker;
    if (kw_marker_of_reply(reply, &marker) != KW_NO_MARKER) {
        kw_lease_add(probe->lease, probe->key, false);
        kw_keeper_look(probe->lane, probe->key, KW_LOOK_UNLISTED);
    }
    end_probe(probe);
}

static void take_type(struct kw_waiter *waiter, struct kw_str reply)
{
    struct probe *probe = KW_CONTAINER(waiter, struct probe, waiter);
    if (!kw_str_equal(reply, KW_STR("+stream\r\n")))
        return end_probe(probe);
    KW_SCOPED_BUF(command);
    kw_marker_ask(&command, probe->key);
    probe->waiter.done = take_marker;
    kw_split_send(probe->lane, probe->key, &command, &probe->waiter);
}

void kw_split_notice(const struct kw_notice *notice)
{
    const struct kw_call *call = &notice->call;
    struct kw_client *client = notice->client;
    enum kw_key_type type = call->command->type;
    if ((type != KW_TYPE_HASH && type != KW_TYPE_SET) || call->argc < 2 ||
        !kw_reply_has_code(notice->head, "WRONGTYPE") || client->worker->stopping)
        return;
    struct kw_split *split = client->worker->split;
    struct kw_lease *lease = kw_lease_find(split, client->db);
    struct kw_keys keys = kw_call_keys(call);
    for (uint32_t at = 0; lease && at < kw_keys_count(keys); at++) {
        struct kw_str key = call->argv[kw_keys_at(keys, at)];
        if (kw_registry_match(&lease->registry, key) ||
            !kw_memo_once(split, KW_MEMO_SEARCHED, lease->db, key, SEARCH_AGAIN_MS))
            continue;
        struct kw_lane *lane = lease->own_login_denied
                                   ? kw_lane_get(client->lane->login, lease->db, 2)
                                   : kw_lane_of_proxy(client->worker, lease->db, 2);
        struct probe *probe = new_probe(lease, lane, key);
        if (probe)
            ask_type(probe, take_type);
    }
}

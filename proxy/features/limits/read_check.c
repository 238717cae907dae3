/* Checks a read against an enforced max-read, by the lengths of its keys. */
#include "policy/limits/reads.h"
#include "protocol/write.h"
#include "proxy/features/limits/checks.h"
#include "proxy/features/limits/records.h"

static bool is_stricter(struct kw_limit a, struct kw_limit b)
{
    return a.mode != b.mode ? a.mode > b.mode : a.value < b.value;
}

const struct kw_rule *kw_read_rule(const struct kw_client *client, const struct kw_call *call,
                                   uint32_t *key_at)
{
    struct kw_keys keys = kw_call_keys(call);
    const struct kw_rule *strictest = NULL;
    for (uint32_t i = 0; i < keys.count; i++) {
        const struct kw_rule *rule = kw_client_rule(client, call->argv[kw_keys_at(keys, i)]);
        if (!strictest || is_stricter(rule->max_read, strictest->max_read)) {
            strictest = rule;
            *key_at = kw_keys_at(keys, i);
        }
    }
    return strictest;
}

bool kw_read_needs_check(struct kw_client *client, const struct kw_call *call)
{
    if (!call->command->returns || !client->worker->config->policy->summary.has_max_read)
        return false;
    uint32_t key_at;
    const struct kw_rule *rule = kw_read_rule(client, call, &key_at);
    return rule && kw_read_bound(call) > kw_enforced(rule->max_read);
}

static bool is_known_to_fit(struct kw_client *client, const struct kw_call *call, uint64_t limit)
{
    struct kw_keys keys = kw_call_keys(call);
    struct kw_estimate *estimate =
        keys.count == 1 ? kw_pin_key(client, call->argv[keys.first]) : NULL;
    if (!estimate)
        return false;
    uint64_t length;
    bool known =
        kw_estimate_for_read(estimate, call->command->type, kw_now_ms(client->worker), &length);
    kw_estimate_unpin(estimate);
    return known && kw_read_bound_by_lengths(call, &length) <= limit;
}

static bool measure_keys(struct kw_pending_check *pending, const struct kw_call *call)
{
    struct kw_client *client = pending->client;
    struct kw_keys keys = kw_call_keys(call);
    if (!kw_pending_check_may_probe(pending, call))
        return pending->decided;
    pending->lengths = calloc(keys.count, sizeof *pending->lengths);
    if (!pending->lengths)
        return pending->decided = pending->no_memory = true;
    for (uint32_t i = 0; i < keys.count; i++) {
        struct kw_str key = call->argv[kw_keys_at(keys, i)];
        /* An open transaction may be about to replace the key. */
        kw_pending_check_measure(pending, call->command, key,
                                 client->transaction ? NULL : kw_pin_key(client, key),
                                 &pending->lengths[i]);
    }
    kw_pending_check_look_ahead(pending);
    return false;
}

bool kw_check_read(struct kw_pending_check *pending, const struct kw_call *call)
{
    struct kw_client *client = pending->client;
    uint32_t key_at = 0;
    const struct kw_rule *rule = kw_read_rule(client, call, &key_at);
    uint64_t limit = rule->max_read.value;
    if (!pending->lengths)
        return is_known_to_fit(client, call, limit) ? (pending->decided = true)
                                                    : measure_keys(pending, call);
    if (pending->unmeasured) {
        kw_pending_check_give_up(pending);
        return true;
    }
    uint64_t count = kw_read_bound_by_lengths(call, pending->lengths);
    struct kw_str answer = kw_written(&pending->answers);
    struct kw_questions question = {.count = 1};
    if (pending->answered) {
        /* An error in the question's arguments is one in the read's too, for Redis to name. */
        if (!kw_reply_has_code(answer, "WRONGTYPE"))
            count = kw_read_count_by_answer(call, answer);
    } else if (count > limit && kw_read_ask(call, pending->lengths, limit, &question.commands)) {
        kw_pending_check_ask(pending, call->argv[key_at], question);
        return false;
    }
    kw_breach_check(&pending->breach, rule, KW_LIMIT_max_read, count, key_at);
    pending->breach.advice = kw_read_advice(call->command);
    struct kw_keys keys = kw_call_keys(call);
    if (count > limit && call->command->type)
        kw_record_size_seen(client, client->db, call->argv[key_at], call->command->type,
                            (struct kw_size){pending->lengths[key_at - keys.first], 0}, "probe");
    pending->decided = true;
    return true;
}

#include "policy/admission/reads.h"
#include "protocol/write.h"
#include "proxy/admission/gates.h"
#include "proxy/admission/records.h"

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

bool kw_read_gate_applies(struct kw_client *client, const struct kw_call *call)
{
    if (!call->command->returns || !client->worker->config->policy->summary.has_max_read)
        return false;
    uint32_t key_at;
    const struct kw_rule *rule = kw_read_rule(client, call, &key_at);
    return rule && kw_read_bound(call) > kw_enforced(rule->max_read);
}

static struct kw_estimate *pin(struct kw_client *client, struct kw_str key)
{
    return kw_estimate_pin(kw_estimates_of(client->worker), kw_key_id(client->db, key),
                           kw_now_ms(client->worker));
}

static bool is_known_to_fit(struct kw_client *client, const struct kw_call *call, uint64_t limit)
{
    struct kw_keys keys = kw_call_keys(call);
    struct kw_estimate *estimate = keys.count == 1 ? pin(client, call->argv[keys.first]) : NULL;
    if (!estimate)
        return false;
    uint64_t length;
    bool known =
        kw_estimate_for_read(estimate, call->command->type, kw_now_ms(client->worker), &length);
    kw_estimate_unpin(estimate);
    return known && kw_read_bound_by_lengths(call, &length) <= limit;
}

static bool measure_keys(struct kw_inquiry *inquiry, const struct kw_call *call)
{
    struct kw_client *client = inquiry->client;
    struct kw_keys keys = kw_call_keys(call);
    if (!kw_inquiry_may_probe(inquiry, call))
        return inquiry->decided;
    inquiry->lengths = calloc(keys.count, sizeof *inquiry->lengths);
    if (!inquiry->lengths) {
        kw_inquiry_give_up(inquiry);
        return true;
    }
    for (uint32_t i = 0; i < keys.count; i++) {
        struct kw_str key = call->argv[kw_keys_at(keys, i)];
        /* An open transaction may be about to replace the key. */
        kw_inquiry_measure(inquiry, call->command, key,
                           client->transaction ? NULL : pin(client, key), &inquiry->lengths[i]);
    }
    kw_inquiry_look_ahead(inquiry);
    return false;
}

bool kw_read_gate(struct kw_inquiry *inquiry, const struct kw_call *call)
{
    struct kw_client *client = inquiry->client;
    uint32_t key_at = 0;
    const struct kw_rule *rule = kw_read_rule(client, call, &key_at);
    uint64_t limit = rule->max_read.value;
    if (!inquiry->lengths)
        return is_known_to_fit(client, call, limit) ? (inquiry->decided = true)
                                                    : measure_keys(inquiry, call);
    if (inquiry->unmeasured) {
        kw_inquiry_give_up(inquiry);
        return true;
    }
    uint64_t count = kw_read_bound_by_lengths(call, inquiry->lengths);
    struct kw_str answer = kw_written(&inquiry->answers);
    if (inquiry->answered) {
        /* An error in the question's arguments is one in the read's too, for Redis to name. */
        if (!kw_reply_has_code(answer, "WRONGTYPE"))
            count = kw_read_count_by_answer(call, answer);
    } else if (count > limit &&
               kw_read_ask(call, inquiry->lengths, limit, &inquiry->probe.commands)) {
        inquiry->probe.count = 1;
        kw_inquiry_ask(inquiry, call->argv[key_at]);
        return false;
    }
    kw_breach_check(&inquiry->breach, rule, KW_LIMIT_max_read, count, key_at);
    inquiry->breach.advice = kw_read_advice(call->command);
    struct kw_keys keys = kw_call_keys(call);
    if (count > limit && call->command->type)
        kw_record_size_seen(client, client->db, call->argv[key_at], call->command->type,
                            (struct kw_size){inquiry->lengths[key_at - keys.first], 0}, "probe");
    inquiry->decided = true;
    return true;
}

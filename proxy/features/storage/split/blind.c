#include "proxy/features/storage/split/blind.h"

#include "policy/compress/handling.h"

#define REPLY_BLIND \
    KW_STR("-TRYAGAIN keyweir cannot yet read which keys are split; nothing was written\r\n")

static bool would_compress(struct kw_client *client, const struct kw_call *call)
{
    struct kw_keys keys = kw_call_keys(call);
    for (uint32_t at = 0; at < kw_keys_count(keys); at++) {
        const struct kw_rule *rule = kw_client_rule(client, call->argv[kw_keys_at(keys, at)]);
        if (rule->compress != KW_UNLIMITED && kw_command_sets_strings(call->command))
            return true;
    }
    return false;
}

/* One server would have said the same to the command as to the read. In a Cluster, the registry's
 * node must not take the others' keys down with it. */
bool kw_blind_takes(struct kw_client *client, const struct kw_call *call,
                    const struct kw_lease *lease, struct kw_waiter *to)
{
    bool clustered = client->worker->backend->clustered;
    if (!clustered && kw_buf_len(&lease->outage)) {
        kw_client_answer(client, to, kw_buf_str(&lease->outage));
        return true;
    }
    if (!clustered || would_compress(client, call)) {
        kw_client_answer(client, to, REPLY_BLIND);
        return true;
    }
    return false;
}

#include "proxy/features/limits/recheck.h"

#include "protocol/write.h"

static bool long_names_exist(const struct kw_pending_check *pending, const struct kw_call *call)
{
    struct kw_str answers = kw_written(&pending->answers);
    return kw_call_names_exist(
        call, kw_client_rule(pending->client, call->argv[1])->max_item.value + 1, &answers);
}

bool kw_recheck_names(struct kw_pending_check *pending, const struct kw_call *call)
{
    if (pending->names_checked)
        return true;
    if (pending->answered) {
        pending->names_exist = long_names_exist(pending, call);
        pending->names_checked = true;
        pending->answered = false;
        return true;
    }
    if (!kw_pending_check_may_probe(pending, call))
        return pending->decided;
    pending->probe.count =
        kw_forecast_ask(call->command->type, call->argv[1], call, &pending->probe.commands);
    if (!pending->probe.count)
        return true;
    kw_pending_check_ask(pending, call->argv[1]);
    return false;
}

bool kw_recheck_rights(struct kw_pending_check *pending, const struct kw_call *call)
{
    struct kw_client *client = pending->client;
    struct kw_str user = kw_client_user(client);
    if (!kw_breach_refuses(&pending->breach) || pending->breach.limit == KW_LIMIT_rate ||
        kw_str_equal(user, client->worker->backend->own_login->user))
        return true;
    if (pending->rights_asked) {
        /* A dry run says OK, or why not in a string. */
        if (kw_value_of(kw_written(&pending->answers)).type == '$')
            pending->breach.mode = KW_LIMIT_OFF;
        return true;
    }
    struct kw_buf *out = &pending->probe.commands;
    kw_write_array(out, call->argc + 3);
    kw_write_word(out, "acl");
    kw_write_word(out, "dryrun");
    kw_write_bulk(out, user);
    for (uint32_t at = 0; at < call->argc; at++)
        kw_write_bulk(out, call->argv[at]);
    pending->probe.count = 1;
    pending->rights_asked = true;
    kw_pending_check_ask(pending, call->argv[pending->breach.key_at]);
    return false;
}

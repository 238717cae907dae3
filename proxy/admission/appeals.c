#include "proxy/admission/appeals.h"

#include "protocol/write.h"

static bool long_names_exist(const struct kw_inquiry *inquiry, const struct kw_call *call)
{
    struct kw_str answers = kw_written(&inquiry->answers);
    return kw_call_names_exist(
        call, kw_client_rule(inquiry->client, call->argv[1])->max_item.value + 1, &answers);
}

bool kw_appeal_to_names(struct kw_inquiry *inquiry, const struct kw_call *call)
{
    if (inquiry->names_checked)
        return true;
    if (inquiry->answered) {
        inquiry->names_exist = long_names_exist(inquiry, call);
        inquiry->names_checked = true;
        inquiry->answered = false;
        return true;
    }
    if (!kw_inquiry_may_probe(inquiry, call))
        return inquiry->decided;
    inquiry->probe.count =
        kw_forecast_ask(call->command->type, call->argv[1], call, &inquiry->probe.commands);
    if (!inquiry->probe.count)
        return true;
    kw_inquiry_ask(inquiry, call->argv[1]);
    return false;
}

bool kw_appeal_to_rights(struct kw_inquiry *inquiry, const struct kw_call *call)
{
    struct kw_client *client = inquiry->client;
    struct kw_str user = kw_client_user(client);
    if (!kw_breach_refuses(&inquiry->breach) || inquiry->breach.limit == KW_LIMIT_rate ||
        kw_str_equal(user, client->worker->backend.own_login->user))
        return true;
    if (inquiry->rights_asked) {
        /* A dry run says OK, or why not in a string. */
        if (kw_value_of(kw_written(&inquiry->answers)).type == '$')
            inquiry->breach.mode = KW_LIMIT_OFF;
        return true;
    }
    struct kw_buf *out = &inquiry->probe.commands;
    kw_write_array(out, call->argc + 3);
    kw_write_word(out, "acl");
    kw_write_word(out, "dryrun");
    kw_write_bulk(out, user);
    for (uint32_t at = 0; at < call->argc; at++)
        kw_write_bulk(out, call->argv[at]);
    inquiry->probe.count = 1;
    inquiry->rights_asked = true;
    kw_inquiry_ask(inquiry, call->argv[inquiry->breach.key_at]);
    return false;
}

/* Two questions to Redis that can overturn a refusal. */
#include "proxy/features/limits/checks.h"

#include "protocol/write.h"

bool kw_recheck_names(struct kw_pending_check *pending, const struct kw_call *call)
{
    if (pending->names_checked)
        return true;
    if (pending->answered) {
        struct kw_str answers = kw_written(&pending->answers);
        uint64_t longest = kw_client_rule(pending->client, call->argv[1])->max_item.value;
        pending->names_exist = kw_call_names_exist(call, longest + 1, &answers);
        pending->names_checked = true;
        pending->answered = false;
        return true;
    }
    if (!kw_pending_check_may_probe(pending, call))
        return pending->decided;
    struct kw_questions questions = {0};
    questions.count =
        kw_forecast_ask(call->command->type, call->argv[1], call, &questions.commands);
    if (questions.count)
        kw_pending_check_ask(pending, call->argv[1], questions);
    return !questions.count;
}

bool kw_recheck_rights(struct kw_pending_check *pending, const struct kw_call *call)
{
    struct kw_client *client = pending->client;
    struct kw_str user = kw_client_user(client);
    if (!kw_breach_refuses(&pending->breach) || pending->breach.limit == KW_LIMIT_rate ||
        kw_str_equal(user, client->worker->backend->own_login->user))
        return true;
    if (pending->rights_asked) {
        struct kw_str answer = kw_written(&pending->answers);
        if (kw_permission_read(&answer, NULL) == KW_PERMISSION_DENIED)
            pending->breach.mode = KW_LIMIT_OFF;
        return true;
    }
    struct kw_questions questions = {.count = 1};
    kw_permission_write(&questions.commands, user, call->argv, call->argc);
    pending->rights_asked = true;
    kw_pending_check_ask(pending, call->argv[pending->breach.key_at], questions);
    return false;
}

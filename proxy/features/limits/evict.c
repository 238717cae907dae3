#include "proxy/features/limits/evict.h"

#include "policy/compress/envelope.h"
#include "policy/limits/eviction.h"
#include "protocol/write.h"
#include "proxy/features/limits/observers.h"
#include "proxy/features/limits/pending_check.h"
#include "proxy/features/limits/records.h"
#include "proxy/shared/storage.h"

enum {
    LEAST_SAVED_PART = 8
};

struct stub {
    char secret[KW_STUB_SECRET_SIZE];
    uint64_t size;
};

/* The size of the value that a stub stands for, or 0 for any other argument. */
static uint64_t stubbed_size(const struct kw_client *client, struct kw_str value)
{
    struct stub stub;
    if (value.len != sizeof stub)
        return 0;
    memcpy(&stub, value.ptr, sizeof stub);
    const char *secret = client->worker->limits->shared->stub_secret;
    return memcmp(stub.secret, secret, sizeof stub.secret) ? 0 : stub.size;
}

static const struct kw_rule *rule_of_value(const struct kw_client *client,
                                           const struct kw_call *call, uint32_t at)
{
    return kw_client_rule(client, call->argv[kw_key_of_value(call, at)]);
}

static bool rule_evicts(const struct kw_client *client, const struct kw_call *call, uint32_t at)
{
    size_t size = call->argv[at].len;
    return size > client->worker->config->policy->summary.least_value &&
           kw_rule_evicts(rule_of_value(client, call, at), size);
}

/* A value that has been thrown away is evicted even if the policy has changed since. */
static bool is_over(const struct kw_client *client, const struct kw_call *call, uint32_t at)
{
    return stubbed_size(client, call->argv[at]) || rule_evicts(client, call, at);
}

uint32_t kw_first_evicted(const struct kw_client *client, const struct kw_call *call)
{
    struct kw_groups values = kw_call_values(call, call->argc);
    for (uint32_t at = values.first; values.count--; at += 2)
        if (is_over(client, call, at))
            return at;
    return 0;
}

/* A value that will be compressed may fit by then. */
static bool can_be_dropped(const struct kw_client *client, const struct kw_call *call, uint32_t at)
{
    size_t size = call->argv[at].len;
    return size > sizeof(struct stub) && rule_evicts(client, call, at) &&
           (size > KW_MOST_DEFLATED || size <= rule_of_value(client, call, at)->compress);
}

static bool is_value(struct kw_groups values, uint32_t at)
{
    return at >= values.first && (at - values.first) % 2 == 0 &&
           (at - values.first) / 2 < values.count;
}

static void write_stub(const struct kw_client *client, struct kw_buf *out, uint64_t size)
{
    struct stub stub = {.size = size};
    memcpy(stub.secret, client->worker->limits->shared->stub_secret, sizeof stub.secret);
    kw_write_header(out, '$', sizeof stub);
    kw_buf_add(out, (struct kw_str){(const char *)&stub, sizeof stub});
}

void kw_evict_drop_values(struct kw_partial *partial)
{
    const struct kw_client *client = partial->client;
    const struct kw_frame *frame = partial->frame;
    const struct kw_call *call = &frame->call;
    if (!client->worker->config->policy->summary.has_evict)
        return;
    struct kw_groups values =
        kw_call_values(call, frame->known - !call->argv[frame->known - 1].ptr);
    size_t saved = 0;
    for (uint32_t at = 0; at < frame->known; at++)
        if (is_value(values, at) && can_be_dropped(client, call, at))
            saved += call->argv[at].len;
    /* The rest is copied and framed anew, which stays linear only if it saves a share of that. */
    if (saved <= frame->size / LEAST_SAVED_PART)
        return;

    struct kw_str rest = kw_str_skip(partial->input, frame->size);
    struct kw_buf *out = &partial->shorter;
    kw_write_array(out, call->argc);
    for (uint32_t at = 0; at < frame->known; at++) {
        struct kw_str argument = call->argv[at];
        bool dropped = is_value(values, at) && can_be_dropped(client, call, at);
        if (dropped)
            write_stub(client, out, argument.len);
        else
            kw_write_header(out, '$', (int64_t)argument.len);
        if (argument.ptr) {
            kw_buf_add(out, dropped ? KW_STR("") : argument);
            kw_buf_add(out, KW_STR("\r\n"));
        } else if (dropped) {
            partial->dropped = argument.len - KW_MIN(argument.len, rest.len);
            rest = kw_str_skip(rest, argument.len - partial->dropped);
        }
    }
    kw_buf_add(out, rest);
}

static int write_eviction(const struct kw_client *client, const struct kw_call *call,
                          struct kw_eviction *eviction)
{
    struct kw_groups values = kw_call_values(call, call->argc);
    bool *over = calloc(values.count, sizeof *over);
    if (!over)
        return -ENOMEM;
    for (uint32_t i = 0; i < values.count; i++)
        over[i] = is_over(client, call, values.first + 2 * i);
    int status = kw_eviction_write(call, over, eviction);
    free(over);
    return status;
}

/* Other commands go in the call's place, so Redis would not notice that the login may not run the
 * call itself, or only after a part of it has run. */
bool kw_evict_ready(struct kw_request *request)
{
    const struct kw_call *call = request->call;
    uint32_t over_at =
        call->command->id == KW_CMD_SET ? 0 : kw_first_evicted(request->client, call);
    if (!over_at)
        return true;
    struct kw_pending_check *pending = kw_pending_check_of(request);
    if (!pending || pending->rights_asked)
        return pending;
    struct kw_str *argv = malloc(call->argc * sizeof *argv);
    if (!argv)
        return pending->no_memory = true;
    struct kw_groups values = kw_call_values(call, call->argc);
    for (uint32_t at = 0; at < call->argc; at++)
        argv[at] = is_value(values, at) ? KW_STR("") : call->argv[at];
    struct kw_str user = kw_client_user(request->client);
    struct kw_str key = call->argv[kw_key_of_value(call, over_at)];
    struct kw_questions questions = {.count = 3};
    kw_permission_write(&questions.commands, user, argv, call->argc);
    KW_PERMISSION_WRITE(&questions.commands, user, KW_STR("set"), key, KW_STR(""));
    KW_PERMISSION_WRITE(&questions.commands, user, KW_STR("eval"), KW_STR(""), KW_STR("1"), key);
    free(argv);
    pending->rights_asked = true;
    kw_pending_check_ask(pending, key, questions);
    return false;
}

/* Makes one reply of the replies to an eviction's commands, which all have this waiter. */
struct merged_reply {
    struct kw_waiter waiter, *to;
    uint32_t pending;
    bool counts_as_nx, any_nil, any_ran;
    struct kw_buf reply; /* the first error, or else the first reply */
};

static struct kw_str reply_of(const struct merged_reply *merged)
{
    struct kw_str reply = kw_buf_str(&merged->reply);
    if (merged->reply.failed || (merged->any_ran && kw_reply_is_loss(reply)))
        return KW_REPLY_UNCERTAIN;
    if (kw_reply_is_error(reply) || !merged->counts_as_nx)
        return reply;
    return merged->any_nil ? KW_STR(":0\r\n") : KW_STR(":1\r\n");
}

static void take_reply(struct kw_waiter *waiter, struct kw_str reply)
{
    struct merged_reply *merged = KW_CONTAINER(waiter, struct merged_reply, waiter);
    bool failed = kw_reply_is_error(reply);
    merged->any_ran |= !failed || kw_str_equal(reply, KW_REPLY_UNCERTAIN);
    merged->any_nil |= kw_value_of(reply).type == '_';
    if (failed && !kw_reply_is_error(kw_buf_str(&merged->reply)))
        kw_buf_clear(&merged->reply);
    if (!kw_buf_len(&merged->reply))
        kw_buf_add(&merged->reply, reply);
    if (--merged->pending)
        return;
    kw_waiter_done(merged->to, reply_of(merged));
    kw_buf_free(&merged->reply);
    free(merged);
}

static void send_parts(struct kw_client *client, const struct kw_eviction *eviction,
                       struct kw_waiter *to)
{
    struct merged_reply *merged = malloc(sizeof *merged);
    if (!merged)
        return kw_client_answer(client, to, KW_REPLY_NO_MEMORY);
    *merged = (struct merged_reply){.waiter.done = take_reply,
                                    .to = kw_client_reply_slot(client, to),
                                    .pending = eviction->count,
                                    .counts_as_nx = eviction->counts_as_nx};
    struct kw_waiter *waiter = &merged->waiter;
    struct kw_str commands = kw_buf_str(&eviction->commands);
    uint32_t left = eviction->count;
    do {
        struct kw_call part;
        if (kw_limits_parse(client->worker, &commands, &part))
            kw_send_below(KW_STAGE_LIMITS, client, &part, waiter);
        else
            kw_client_answer(client, waiter, KW_REPLY_NO_MEMORY);
    } while (--left);
}

static void send_script(struct kw_client *client, const struct kw_call *call, struct kw_waiter *to)
{
    struct kw_eviction eviction = {0};
    struct kw_str bytes =
        write_eviction(client, call, &eviction) ? KW_STR("") : kw_buf_str(&eviction.commands);
    struct kw_call script;
    if (kw_limits_parse(client->worker, &bytes, &script))
        kw_route(client, &script, to);
    else
        kw_client_answer(client, to, KW_REPLY_NO_MEMORY);
    kw_buf_free(&eviction.commands);
}

static enum kw_verdict send_eviction(struct kw_request *request, const struct kw_eviction *eviction)
{
    struct kw_client *client = request->client;
    kw_observe_write(request);
    if (eviction->is_script) {
        /* The later stages would keep a script from stored forms, but this one reads no value. */
        kw_bypass_below(KW_STAGE_LIMITS, client, request->call);
        kw_storage_overwrite(client, request->call, send_script, kw_request_take(request));
        return KW_TAKEN;
    }
    if (eviction->count > 1 || eviction->counts_as_nx) {
        send_parts(client, eviction, kw_request_take(request));
        return KW_TAKEN;
    }
    struct kw_str bytes = kw_buf_str(&eviction->commands);
    struct kw_call parsed;
    struct kw_call *call =
        kw_limits_parse(client->worker, &bytes, &parsed) ? kw_call_copy(&parsed) : NULL;
    if (!call)
        return kw_request_answer(request, KW_REPLY_NO_MEMORY);
    kw_request_rewrite(request, call);
    return KW_NEXT;
}

/* Its parts might each lie in one slot, and so run although the whole could not. */
static bool crosses_slots(const struct kw_client *client, const struct kw_call *call)
{
    struct kw_backend_request outbound;
    return (call->command->id != KW_CMD_MSET || client->transaction) &&
           !kw_backend_request_of(client->worker, call, &outbound);
}

enum kw_verdict kw_evict_run(struct kw_request *request)
{
    struct kw_client *client = request->client;
    const struct kw_call *call = request->call;
    const struct kw_pending_check *pending = kw_pending_check_find(request);
    /* Where Redis will not say, it is left to find out. */
    struct kw_str answers = pending ? kw_written(&pending->answers) : KW_STR(""), denial = {0};
    kw_permission_read(&answers, &denial);
    bool set_denied = kw_permission_read(&answers, NULL) == KW_PERMISSION_DENIED;
    bool eval_denied = kw_permission_read(&answers, NULL) == KW_PERMISSION_DENIED;
    KW_SCOPED_BUF(error); /* the one that Redis would give */
    if (denial.ptr)
        kw_write_error(&error, "NOPERM %.*s", (int)denial.len, denial.ptr);
    else if (crosses_slots(client, call))
        kw_buf_add(&error, KW_REPLY_CROSSSLOT);
    bool fails = kw_written(&error).len;

    uint32_t at = kw_first_evicted(client, call);
    struct kw_breach breach = {0};
    struct kw_eviction eviction = {0};
    kw_breach_set(&breach, rule_of_value(client, call, at), KW_LIMIT_max_value,
                  KW_MAX(stubbed_size(client, call->argv[at]), call->argv[at].len),
                  kw_key_of_value(call, at));
    breach.mode = KW_LIMIT_ENFORCE;
    breach.evicted = fails || (!write_eviction(client, call, &eviction) && !set_denied &&
                               !(eviction.is_script && eval_denied));
    kw_record_call(client, call, &breach);
    enum kw_verdict verdict = fails            ? kw_request_answer(request, kw_written(&error))
                              : breach.evicted ? send_eviction(request, &eviction)
                                               : kw_limits_refuse(request, &breach);
    kw_buf_free(&eviction.commands);
    return verdict;
}

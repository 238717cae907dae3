#include "proxy/features/limits/evict.h"

#include "policy/compress/envelope.h"
#include "policy/limits/eviction.h"
#include "protocol/write.h"
#include "proxy/features/hotkeys/stage.h"
#include "proxy/features/limits/observers.h"
#include "proxy/features/limits/pending_check.h"
#include "proxy/shared/storage.h"

enum {
    LEAST_SAVED_PART = 8
};

struct stub {
    char secret[KW_STUB_SECRET_SIZE];
    uint64_t size;
};

int kw_evict_start(struct kw_limits_shared *shared)
{
    return uv_random(NULL, NULL, shared->stub_secret, sizeof shared->stub_secret, 0, NULL);
}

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

/* The position of the first value to evict, or 0. */
static uint32_t first_over(const struct kw_client *client, const struct kw_call *call)
{
    struct kw_values values = kw_call_values(call, call->argc);
    for (uint32_t at = values.first; values.count--; at += 2)
        if (is_over(client, call, at))
            return at;
    return 0;
}

bool kw_evict_applies(const struct kw_client *client, const struct kw_call *call,
                      struct kw_breach *breach)
{
    uint32_t at = first_over(client, call);
    if (!at)
        return false;
    kw_breach_set(breach, rule_of_value(client, call, at), KW_LIMIT_max_value,
                  KW_MAX(stubbed_size(client, call->argv[at]), call->argv[at].len),
                  kw_key_of_value(call, at));
    breach->mode = KW_LIMIT_ENFORCE;
    return true;
}

/* A value that will be compressed may fit by then. */
static bool can_be_dropped(const struct kw_client *client, const struct kw_call *call, uint32_t at)
{
    size_t size = call->argv[at].len;
    return size > sizeof(struct stub) && rule_evicts(client, call, at) &&
           (size > KW_MOST_DEFLATED || size <= rule_of_value(client, call, at)->compress);
}

static bool is_value(struct kw_values values, uint32_t at)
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

bool kw_limits_drops_values(const struct kw_client *client, const struct kw_frame *frame,
                            struct kw_str input, struct kw_buf *out, size_t *to_come)
{
    const struct kw_call *call = &frame->call;
    if (!client->worker->config->policy->summary.has_evict)
        return false;
    struct kw_values values =
        kw_call_values(call, frame->known - !call->argv[frame->known - 1].ptr);
    size_t saved = 0;
    for (uint32_t at = 0; at < frame->known; at++)
        if (is_value(values, at) && can_be_dropped(client, call, at))
            saved += call->argv[at].len;
    /* The rest is copied and framed anew, which stays linear only if it saves a share of that. */
    if (saved <= frame->size / LEAST_SAVED_PART)
        return false;

    struct kw_str rest = kw_str_skip(input, frame->size);
    *to_come = 0;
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
            *to_come = argument.len - KW_MIN(argument.len, rest.len);
            rest = kw_str_skip(rest, argument.len - *to_come);
        }
    }
    kw_buf_add(out, rest);
    return true;
}

static int write_eviction(const struct kw_client *client, const struct kw_call *call,
                          struct kw_eviction *eviction)
{
    struct kw_values values = kw_call_values(call, call->argc);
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
bool kw_evict_ready(struct kw_client *client, const struct kw_call *call)
{
    struct kw_str user = kw_client_user(client);
    if (call->command->id == KW_CMD_SET)
        return true;
    uint32_t over_at = first_over(client, call);
    struct kw_pending_check *pending = over_at ? kw_pending_check_of(client) : NULL;
    if (!pending || pending->rights_asked)
        return true;
    struct kw_buf *out = &pending->probe.commands;
    struct kw_values values = kw_call_values(call, call->argc);
    struct kw_str key = call->argv[kw_key_of_value(call, over_at)];
    kw_write_array(out, call->argc + 3);
    kw_write_word(out, "acl");
    kw_write_word(out, "dryrun");
    kw_write_bulk(out, user);
    for (uint32_t at = 0; at < call->argc; at++)
        kw_write_bulk(out, is_value(values, at) ? KW_STR("") : call->argv[at]);
    KW_WRITE_COMMAND(out, KW_STR("acl"), KW_STR("dryrun"), user, KW_STR("set"), key, KW_STR(""));
    KW_WRITE_COMMAND(out, KW_STR("acl"), KW_STR("dryrun"), user, KW_STR("eval"), KW_STR(""),
                     KW_STR("1"), key);
    pending->probe.count = 3;
    pending->rights_asked = true;
    kw_pending_check_ask(pending, key);
    return false;
}

/* A dry run says OK, or why not in a string. Where Redis will not say, it is left to find out. */
struct denials {
    struct kw_str of_call;
    bool of_set, of_eval;
};

static struct denials denials_of(const struct kw_pending_check *pending)
{
    struct denials denials = {0};
    if (!pending || !pending->rights_asked)
        return denials;
    struct kw_str answers = kw_written(&pending->answers);
    struct kw_value first = kw_value_next(&answers);
    if (first.type == '$')
        denials.of_call = first.text;
    denials.of_set = kw_value_next(&answers).type == '$';
    denials.of_eval = kw_value_next(&answers).type == '$';
    return denials;
}

/* Makes one reply of the replies to an eviction's commands, which all have this waiter. */
struct outcome {
    struct kw_waiter waiter, *to;
    uint32_t pending;
    bool counts_as_nx, any_nil, any_ran;
    struct kw_buf reply; /* the first error, or else the first reply */
};

static struct kw_str reply_of(const struct outcome *outcome)
{
    struct kw_str reply = kw_buf_str(&outcome->reply);
    if (outcome->reply.failed || (outcome->any_ran && kw_reply_is_loss(reply)))
        return KW_REPLY_UNCERTAIN;
    if (kw_reply_is_error(reply) || !outcome->counts_as_nx)
        return reply;
    return outcome->any_nil ? KW_STR(":0\r\n") : KW_STR(":1\r\n");
}

static void take_reply(struct kw_waiter *waiter, struct kw_str reply)
{
    struct outcome *outcome = KW_CONTAINER(waiter, struct outcome, waiter);
    bool failed = kw_reply_is_error(reply);
    outcome->any_ran |= !failed || kw_str_equal(reply, KW_REPLY_UNCERTAIN);
    outcome->any_nil |= kw_value_of(reply).type == '_';
    if (failed && !kw_reply_is_error(kw_buf_str(&outcome->reply)))
        kw_buf_clear(&outcome->reply);
    if (!kw_buf_len(&outcome->reply))
        kw_buf_add(&outcome->reply, reply);
    if (--outcome->pending)
        return;
    kw_waiter_done(outcome->to, reply_of(outcome));
    kw_buf_free(&outcome->reply);
    free(outcome);
}

static void send_next(struct kw_client *client, struct kw_str *commands,
                      struct kw_arguments *arguments, struct kw_waiter *to)
{
    struct kw_framer framer = {0};
    struct kw_frame frame;
    if (kw_frame_next(&framer, arguments, *commands, false, &frame) != KW_FRAME_CALL) {
        kw_client_answer(client, to, KW_REPLY_NO_MEMORY);
        return;
    }
    *commands = kw_str_skip(*commands, frame.size);
    frame.call.command = kw_command_find(frame.call.argv, frame.call.argc);
    /* The later stages would keep a script from stored forms, but this one reads no value. */
    if (frame.call.command->flags & KW_SCRIPT)
        kw_route(client, &frame.call, to);
    else
        kw_send_below(KW_STAGE_LIMITS, client, &frame.call, to);
}

static void send_eviction(struct kw_client *client, const struct kw_eviction *eviction,
                          struct kw_waiter *to)
{
    if (eviction->count > 1 || eviction->counts_as_nx) {
        struct outcome *outcome = malloc(sizeof *outcome);
        if (!outcome) {
            kw_client_answer(client, to, KW_REPLY_NO_MEMORY);
            return;
        }
        *outcome = (struct outcome){.waiter.done = take_reply,
                                    .to = kw_client_reply_slot(client, to),
                                    .pending = eviction->count,
                                    .counts_as_nx = eviction->counts_as_nx};
        to = &outcome->waiter;
    }
    struct kw_str commands = kw_buf_str(&eviction->commands);
    struct kw_arguments arguments = {0};
    uint32_t left = eviction->count;
    do
        send_next(client, &commands, &arguments, to);
    while (--left);
    kw_arguments_free(&arguments);
}

static void send_script(struct kw_client *client, const struct kw_call *call, struct kw_waiter *to)
{
    struct kw_eviction eviction = {0};
    if (write_eviction(client, call, &eviction))
        kw_client_answer(client, to, KW_REPLY_NO_MEMORY);
    else
        send_eviction(client, &eviction, to);
    kw_buf_free(&eviction.commands);
}

/* Its parts might each lie in one slot, and so run although the whole could not. */
static bool crosses_slots(const struct kw_client *client, const struct kw_call *call)
{
    struct kw_backend_request outbound;
    return (call->command->id != KW_CMD_MSET || client->transaction) &&
           !kw_backend_request_of(client->worker, call, &outbound);
}

bool kw_evict_run(struct kw_client *client, const struct kw_call *call, struct kw_waiter *to)
{
    struct denials denials = denials_of(client->limits);
    struct kw_eviction eviction = {0};
    bool possible = true;
    if (denials.of_call.ptr) {
        KW_SCOPED_BUF(error);
        kw_write_error(&error, "NOPERM %.*s", (int)denials.of_call.len, denials.of_call.ptr);
        kw_client_answer(client, to, kw_written(&error));
    } else if (crosses_slots(client, call)) {
        kw_client_answer(client, to, KW_REPLY_CROSSSLOT);
    } else {
        possible = !write_eviction(client, call, &eviction) && !denials.of_set &&
                   !(eviction.is_script && denials.of_eval);
        if (possible && eviction.is_script) {
            kw_hot_count(client, call);
            kw_storage_overwrite(client, call, send_script, kw_observe_write(client, call, to));
        } else if (possible) {
            send_eviction(client, &eviction, kw_observe_write(client, call, to));
        }
    }
    kw_buf_free(&eviction.commands);
    return possible;
}

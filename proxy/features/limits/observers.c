#include "proxy/features/limits/observers.h"

#include "policy/limits/reads.h"
#include "protocol/slot.h"
#include "proxy/features/limits/checks.h"
#include "proxy/features/limits/records.h"
#include "proxy/features/limits/sampler.h"

enum {
    /* A script that returns sooner than this has not built much. */
    SLOW_SCRIPT_US = 1000,
    /* Waiting for a reply takes a command off the fast path, so a flood is only sampled. */
    LENGTHS_A_TICK = 256,
};

struct observed_call;
typedef void learn_fn(struct observed_call *seen, struct kw_str reply);

struct observed_call {
    struct kw_observer observer;
    learn_fn *learn;
    const struct kw_command *command;
    uint32_t db;
    enum kw_read_shape shape;
    uint64_t sent_us;
    uint32_t count;
    struct kw_str keys[];
};

static struct kw_str replied(struct kw_observer *observer, struct kw_str reply,
                             KW_UNUSED struct kw_buf *scratch)
{
    struct observed_call *seen = KW_CONTAINER(observer, struct observed_call, observer);
    seen->learn(seen, reply);
    return reply;
}

/* Keeps a copy of the keys. */
static void observe(struct kw_request *request, struct kw_keys keys, learn_fn *learn)
{
    const struct kw_call *call = request->call;
    uint32_t count = kw_keys_count(keys);
    size_t size = sizeof(struct observed_call) + count * sizeof(struct kw_str);
    for (uint32_t i = 0; i < count; i++)
        size += call->argv[kw_keys_at(keys, i)].len;
    struct observed_call *seen = count ? kw_request_observe(request, size, replied) : NULL;
    if (!seen)
        return;
    seen->learn = learn;
    seen->command = call->command;
    seen->db = request->client->db;
    seen->shape = call->command->returns ? kw_read_shape(call, kw_client_resp(request->client)) : 0;
    seen->sent_us = call->command->flags & KW_SCRIPT ? kw_clock_us() : 0;
    seen->count = count;
    char *bytes = (char *)(seen->keys + count);
    for (uint32_t i = 0; i < count; i++) {
        struct kw_str key = call->argv[kw_keys_at(keys, i)];
        seen->keys[i] = (struct kw_str){bytes, key.len};
        bytes = mempcpy(bytes, key.ptr, key.len);
    }
}

static const struct kw_rule *rule_of(const struct observed_call *seen, struct kw_str key)
{
    const struct kw_client *client = seen->observer.client;
    return kw_policy_match(client->worker->config->policy, key, seen->db, kw_client_user(client));
}

static void count_breach(const struct observed_call *seen, const struct kw_breach *breach)
{
    if (breach->mode != KW_LIMIT_OBSERVE)
        return;
    struct kw_key_context context =
        kw_key_context_of(seen->observer.client, seen->db, seen->keys[0]);
    kw_record_breach(&context, seen->command, breach, 1);
}

static void saw_length(const struct observed_call *seen, uint64_t length)
{
    /* SORT reads any type, and stores a list. */
    enum kw_key_type type = seen->command->type ? seen->command->type : KW_TYPE_LIST;
    kw_record_size_seen(seen->observer.client, seen->db, seen->keys[0], type,
                        (struct kw_size){length, 0}, "reply");
}

static uint64_t integer_in(struct kw_str reply)
{
    struct kw_value value = kw_value_of(reply);
    return value.type == ':' && value.number > 0 ? value.number : 0;
}

static void learn_length(struct observed_call *seen, struct kw_str reply)
{
    saw_length(seen, integer_in(reply));
}

void kw_observe_length(struct kw_request *request)
{
    if (request->client->worker->limits->replies_read++ < LENGTHS_A_TICK)
        observe(request, kw_call_keys(request->call), learn_length);
}

static void learn_appended(struct observed_call *seen, struct kw_str reply)
{
    struct kw_breach breach = {0};
    kw_breach_check(&breach, rule_of(seen, seen->keys[0]), KW_LIMIT_max_value, integer_in(reply),
                    0);
    count_breach(seen, &breach);
    learn_length(seen, reply);
}

static void learn_changed(struct observed_call *seen, struct kw_str reply)
{
    struct kw_client *client = seen->observer.client;
    bool slow = seen->sent_us && kw_clock_us() - seen->sent_us >= SLOW_SCRIPT_US;
    for (uint32_t i = 0; i < seen->count; i++) {
        struct kw_str key = seen->keys[i];
        kw_estimates_forget(client->worker->limits->shared->estimates, kw_key_id(seen->db, key));
        if (seen->command->type == KW_TYPE_STRING)
            continue;
        bool is_explicit = kw_rule_is_explicit(rule_of(seen, key));
        if (is_explicit || slow)
            kw_sampler_enqueue(client, seen->db, key, seen->command->type,
                               is_explicit ? KW_PRIORITY_NORMAL : KW_PRIORITY_LOW);
    }
    if (seen->command->effect == KW_EFFECT_RESULT)
        learn_length(seen, reply);
}

/* An estimate that was made while the command waited, or was queued, is of another key now. */
static struct kw_str forget_all(struct kw_observer *observer, struct kw_str reply,
                                KW_UNUSED struct kw_buf *scratch)
{
    kw_estimates_forget_all(observer->client->worker->limits->shared->estimates);
    return reply;
}

/* Returns whether a limit needs to hear when the write has run. */
static bool forget_estimates(struct kw_request *request, struct kw_keys keys)
{
    struct kw_client *client = request->client;
    const struct kw_call *call = request->call;
    const struct kw_command *command = call->command;
    struct kw_limits_shared *shared = client->worker->limits->shared;
    bool crosses_dbs = command->id == KW_CMD_SWAPDB || command->id == KW_CMD_MOVE ||
                       (command->id == KW_CMD_COPY && kw_call_find(call, 3, "db"));
    if (crosses_dbs) {
        kw_estimates_forget_all(shared->estimates);
        kw_request_observe(request, sizeof(struct kw_observer), forget_all);
    }
    bool matters = command->effect == KW_EFFECT_RESULT || command->flags & KW_SCRIPT;
    bool unmeasured = command->type != KW_TYPE_STRING && command->id != KW_CMD_LEARNED &&
                      (!kw_command_grows(command) || kw_call_growth(call).capped);
    for (uint32_t i = 0; i < kw_keys_count(keys); i++) {
        struct kw_str key = call->argv[kw_keys_at(keys, i)];
        if (shared->estimate_count)
            matters |= kw_estimates_forget(shared->estimates, kw_key_id(client->db, key));
        matters |= unmeasured && kw_rule_is_explicit(kw_client_rule(client, key));
    }
    return matters;
}

void kw_observe_write(struct kw_request *request)
{
    struct kw_client *client = request->client;
    const struct kw_call *call = request->call;
    struct kw_keys keys = kw_call_destinations(call);
    bool matters = forget_estimates(request, keys);
    if (call->command->effect == KW_EFFECT_APPENDS && keys.count && call->argv[2].len) {
        /* A piece that is too large by itself has been counted already. */
        struct kw_limit limit = kw_client_rule(client, call->argv[1])->max_value;
        if (limit.mode == KW_LIMIT_OBSERVE && call->argv[2].len <= limit.value)
            return observe(request, keys, learn_appended);
    }
    if (matters)
        observe(request, keys, learn_changed);
}

static bool reads_one_collection(const struct kw_command *command)
{
    return command->returns == KW_RETURNS_ALL || command->returns == KW_RETURNS_INDEXES ||
           command->returns == KW_RETURNS_RANGE || command->returns == KW_RETURNS_IDS;
}

static void learn_returned(struct observed_call *seen, struct kw_str reply)
{
    uint64_t count = kw_read_count_in_reply(seen->shape, reply);
    struct kw_breach breach = {0};
    kw_breach_check(&breach, rule_of(seen, seen->keys[0]), KW_LIMIT_max_read, count, 0);
    count_breach(seen, &breach);
    if (reads_one_collection(seen->command))
        saw_length(seen, count);
}

void kw_observe_read(struct kw_request *request)
{
    struct kw_client *client = request->client;
    const struct kw_call *call = request->call;
    const struct kw_command *command = call->command;
    if (command == kw_length_command(command->type))
        return kw_observe_length(request);
    uint32_t key_at;
    const struct kw_rule *rule = command->returns ? kw_read_rule(client, call, &key_at) : NULL;
    if (!rule)
        return;
    uint64_t notable =
        rule->max_read.mode == KW_LIMIT_OBSERVE ? rule->max_read.value : KW_UNLIMITED;
    if (kw_rule_needs_small_replies(rule))
        notable = KW_MIN(notable, rule->max_elements.value);
    if (notable != KW_UNLIMITED && kw_read_bound(call) > notable)
        observe(request, (struct kw_keys){key_at, 1, 1, 0}, learn_returned);
}

void kw_observe_large_reply(const struct kw_notice *notice)
{
    struct kw_client *client = notice->client;
    const struct kw_call *call = &notice->call;
    enum kw_key_type type = call->command->type;
    const char *head = notice->head.ptr;
    int64_t count;
    if (!(call->command->flags & KW_READS) || call->command->last_key != 1 || call->argc < 2 ||
        kw_name_is_hidden(call->argv[1]) ||
        kw_header_read(&head, head + notice->head.len, &count) != KW_HEADER_OK || count < 0)
        return;
    struct kw_size size = {count, notice->size};
    if (reads_one_collection(call->command)) {
        bool flat_pairs = notice->head.ptr[0] != '%' &&
                          kw_read_shape(call, kw_client_resp(client)) == KW_SHAPE_PAIRS;
        size.length >>= flat_pairs;
    } else if (type != KW_TYPE_STRING || notice->head.ptr[0] != '$') {
        return;
    }
    kw_record_size_seen(client, client->db, call->argv[1], type, size, "reply");
}

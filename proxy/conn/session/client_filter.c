#include "proxy/conn/session/client_filter.h"

#include "protocol/write.h"
#include "proxy/conn/session/pubsub.h"

enum {
    SHOWN = 128 /* bytes of an argument in an error */
};

static bool equals(struct kw_str value, const char *text)
{
    return kw_str_equal(value, kw_str_of(text ? text : ""));
}

static bool has_id(const struct kw_client *client, struct kw_str value)
{
    int64_t id;
    return kw_str_to_int(value, &id) && (uint64_t)id == client->id;
}

static bool has_type(const struct kw_client *client, struct kw_str value)
{
    struct kw_link_subscriptions totals = kw_pubsub_totals(client);
    return kw_str_is(value,
                     totals.channels + totals.patterns + totals.shards ? "pubsub" : "normal");
}

static bool has_user(const struct kw_client *client, struct kw_str value)
{
    return kw_str_equal(value, kw_client_user(client));
}

static bool has_address(const struct kw_client *client, struct kw_str value)
{
    return equals(value, client->address);
}

static bool has_local_address(const struct kw_client *client, struct kw_str value)
{
    char address[KW_ADDRESS_SIZE];
    kw_client_local_address(client, address);
    return equals(value, address);
}

static bool has_name(const struct kw_client *client, struct kw_str value)
{
    return equals(value, client->name);
}

static bool is_as_old(const struct kw_client *client, struct kw_str value)
{
    int64_t seconds;
    return kw_str_to_int(value, &seconds) &&
           (int64_t)(kw_now_ms(client->worker) - client->connected_ms) / 1000 >= seconds;
}

static const struct test {
    const char *name;
    bool (*passes)(const struct kw_client *client, struct kw_str value);
} tests[] = {
    {"id", has_id},
    {"type", has_type},
    {"user", has_user},
    {"addr", has_address},
    {"laddr", has_local_address},
    {"name", has_name},
    {"maxage", is_as_old},
    {"skipme", NULL},
};

static const struct test *test_named(struct kw_str name)
{
    for (size_t i = 0; i < KW_COUNT(tests); i++)
        if (kw_str_is(name, tests[i].name))
            return &tests[i];
    return NULL;
}

/* ID takes every number that follows it. */
static uint32_t values_after(const struct kw_call *call, uint32_t at)
{
    uint32_t count = 1;
    int64_t id;
    while (kw_str_is(call->argv[at], "id") && at + count + 1 < call->argc &&
           kw_str_to_int(call->argv[at + count + 1], &id))
        count++;
    return count;
}

static bool is_client_type(struct kw_str type)
{
    static const char *const types[] = {"normal",  "pubsub", "master",
                                        "primary", "slave",  "replica"};
    for (size_t i = 0; i < KW_COUNT(types); i++)
        if (kw_str_is(type, types[i]))
            return true;
    return false;
}

static void check_value(struct kw_filter *filter, const struct test *test, struct kw_str value,
                        struct kw_buf *error)
{
    bool kills = filter->call->command->id == KW_CMD_CLIENT_KILL;
    int64_t number;
    bool numeric = kw_str_to_int(value, &number);
    if (test->passes == has_id && !(numeric && (number > 0 || !kills)))
        kw_write_error(error,
                       kills ? "ERR client-id should be greater than 0" : "ERR Invalid client ID");
    else if (test->passes == is_as_old && !(numeric && number > 0))
        kw_write_error(error, numeric ? "ERR maxage should be greater than 0"
                                      : "ERR maxage is not an integer or out of range");
    else if (test->passes == has_type && !is_client_type(value))
        kw_write_error(error, "ERR Unknown client type '%.*s'", (int)KW_MIN(value.len, SHOWN),
                       value.ptr);
    else if (!test->passes && !kw_str_is(value, "yes") && !kw_str_is(value, "no"))
        kw_write_error(error, "ERR syntax error");
    else if (!test->passes)
        filter->skips_caller = kw_str_is(value, "yes");
}

bool kw_filter_parse(struct kw_filter *filter, const struct kw_client *caller,
                     const struct kw_call *call, struct kw_buf *error)
{
    bool kills = call->command->id == KW_CMD_CLIENT_KILL, old_form = kills && call->argc == 3;
    *filter = (struct kw_filter){call, caller->id, kills && !old_form, old_form};
    for (uint32_t at = 2; at < call->argc && !old_form; at += 1 + values_after(call, at)) {
        const struct test *test = test_named(call->argv[at]);
        if (test && at + 1 < call->argc)
            check_value(filter, test, call->argv[at + 1], error);
        else
            kw_write_error(error, "ERR syntax error");
        if (kw_buf_len(error) || error->failed)
            return false;
    }
    return true;
}

bool kw_filter_matches(const struct kw_filter *filter, const struct kw_client *client)
{
    const struct kw_call *call = filter->call;
    if (client->state == KW_CLIENT_LINGERING ||
        (filter->skips_caller && client->id == filter->caller))
        return false;
    if (filter->old_form)
        return has_address(client, call->argv[2]);
    for (uint32_t at = 2, count; at < call->argc; at += 1 + count) {
        const struct test *test = test_named(call->argv[at]);
        bool passes = !test->passes;
        count = values_after(call, at);
        for (uint32_t i = 1; i <= count && !passes; i++)
            passes = test->passes(client, call->argv[at + i]);
        if (!passes)
            return false;
    }
    return true;
}

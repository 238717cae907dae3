#include "proxy/pipeline/rights.h"

#include "protocol/write.h"
#include "proxy/pipeline/request.h"

#include <assert.h>

static void write_start(struct kw_buf *out, struct kw_str user, size_t argc)
{
    kw_write_array(out, 3 + argc);
    kw_write_word(out, "acl");
    kw_write_word(out, "dryrun");
    kw_write_bulk(out, user);
}

void kw_permission_write(struct kw_buf *out, struct kw_str user, const struct kw_str *argv,
                         size_t argc)
{
    write_start(out, user, argc);
    for (size_t at = 0; at < argc; at++)
        kw_write_bulk(out, argv[at]);
}

void kw_permission_write_for_key(struct kw_buf *out, struct kw_str user,
                                 const struct kw_command *command, struct kw_str key)
{
    size_t argc = (size_t)KW_MAX(abs(command->arity), 2);
    write_start(out, user, argc);
    kw_write_word(out, command->name);
    kw_write_bulk(out, key);
    for (size_t at = 2; at < argc; at++)
        kw_write_word(out, "0");
}

/* A dry run says OK, or why not in a bulk string. */
enum kw_permission kw_permission_read(struct kw_str *replies, struct kw_str *reason)
{
    struct kw_value reply = kw_value_next(replies);
    if (reply.type == '$' && reason)
        *reason = reply.text;
    if (reply.type == '$' || kw_str_starts(reply.raw, KW_STR("-ERR Command '")))
        return KW_PERMISSION_DENIED;
    return reply.type == '+' ? KW_PERMISSION_GRANTED : KW_PERMISSION_UNTOLD;
}

bool kw_reply_is_denial(struct kw_str reply)
{
    return kw_reply_has_code(reply, "NOPERM") || kw_reply_has_code(reply, "NOAUTH") ||
           kw_reply_has_code(reply, "WRONGPASS");
}

void kw_permission_ask(struct kw_client *client, const struct kw_call *call,
                       struct kw_waiter *waiter)
{
    struct kw_keys keys = kw_call_keys(call);
    KW_SCOPED_BUF(question);
    kw_permission_write(&question, kw_client_user(client), call->argv, call->argc);
    kw_ask(kw_pool_of_proxy(client->worker, client->db, 2),
           kw_keys_count(keys) ? call->argv[kw_keys_at(keys, 0)] : KW_STR(""), &question, 1,
           waiter);
}

/* Apart from the request, which may move or end while Redis is being asked. */
struct kw_permission_check {
    struct kw_waiter waiter;
    struct kw_client *client;
    enum kw_permission answer;
    bool abandoned;
};

static void checked(struct kw_waiter *waiter, struct kw_str reply)
{
    struct kw_permission_check *check = KW_CONTAINER(waiter, struct kw_permission_check, waiter);
    check->answer = kw_permission_read(&reply, NULL);
    kw_client_release(check->client);
    if (check->abandoned)
        free(check);
}

enum kw_permission kw_request_ask_permission(struct kw_request *request)
{
    if (!request->permission) {
        assert(!request->taken);
        if (!(request->permission = malloc(sizeof *request->permission)))
            return KW_PERMISSION_UNTOLD;
        *request->permission = (struct kw_permission_check){{checked}, .client = request->client};
        kw_client_hold(request->client);
        kw_permission_ask(request->client, request->call, &request->permission->waiter);
    }
    return request->permission->answer;
}

void kw_request_drop_permission(struct kw_request *request)
{
    if (request->permission->answer == KW_PERMISSION_PENDING)
        request->permission->abandoned = true;
    else
        free(request->permission);
}

struct kw_cached_right *kw_cached_right(const struct kw_client *client, enum kw_cached_right_id id)
{
    struct kw_pool *pool = client->pool;
    if (!pool->rights && !(pool->rights = calloc(KW_CACHED_COUNT, sizeof *pool->rights)))
        return NULL;
    return &pool->rights[id];
}

struct kw_right_query *kw_cached_right_renew(struct kw_cached_right *right,
                                             const struct kw_client *client, struct kw_str key)
{
    struct kw_right_query *renewal =
        right->asking ? NULL : kw_query_new(client->pool, key, sizeof *renewal);
    if (renewal) {
        renewal->right = right;
        renewal->asked_ms = kw_now_ms(client->worker);
        right->asking = true;
    }
    return renewal;
}

void kw_cached_right_store(struct kw_query *query, int value, uint64_t lifetime_ms)
{
    const struct kw_right_query *renewal = KW_CONTAINER(query, struct kw_right_query, query);
    struct kw_cached_right *right = renewal->right;
    assert(right->asking);
    right->value = value;
    right->until_ms = kw_now_ms(query->pool->worker) + lifetime_ms;
    right->asked_ms = renewal->asked_ms;
    right->version = renewal->version;
    right->asking = false;
    kw_parked_release(&right->parked);
}

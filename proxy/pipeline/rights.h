/* Asks Redis whether a client's login may run a command, with ACL DRYRUN. Redis still checks
 * whatever is sent; this is for a command that the proxy refuses, replaces or prepares for. */
#pragma once

#include "proxy/conn/clients/client.h"
#include "proxy/pipeline/query.h"

struct kw_request;

enum kw_permission {
    KW_PERMISSION_PENDING,
    KW_PERMISSION_GRANTED,
    KW_PERMISSION_DENIED, /* or Redis has no such command */
    KW_PERMISSION_UNTOLD  /* Redis would not say, or could not be asked */
};

void kw_permission_write(struct kw_buf *out, struct kw_str user, const struct kw_str *argv,
                         size_t argc);
#define KW_PERMISSION_WRITE(out, user, ...) kw_permission_write(out, user, KW_STRS(__VA_ARGS__))

/* Asks about a command on this key, with "0" for each other argument that it needs. */
void kw_permission_write_for_key(struct kw_buf *out, struct kw_str user,
                                 const struct kw_command *command, struct kw_str key);

/* Takes one reply off the front. `reason` may be NULL. It gets Redis's words if the login lacks a
 * right, and is otherwise left alone. */
enum kw_permission kw_permission_read(struct kw_str *replies, struct kw_str *reason);

/* Sends the question about a call under the proxy's login; the waiter gets the reply. */
void kw_permission_ask(struct kw_client *client, const struct kw_call *call,
                       struct kw_waiter *waiter);

/* For a stage's `ready`: asks about the request's call, once however many stages want to know.
 * KW_PERMISSION_PENDING means that the client is held until the answer, so `ready` must say no. */
enum kw_permission kw_request_ask_permission(struct kw_request *request);

/* Whether the error says that the login itself was turned down, or lacks a right. */
bool kw_reply_is_denial(struct kw_str reply);

/* An answer about a client's login that holds for a while, and is shared by the clients of its
 * pool. The owner of each row chooses the question, and what the value means. */
enum kw_cached_right_id {
    KW_CACHED_UNLINK,
    KW_CACHED_SCRIPTS,
    KW_CACHED_COUNT
};

struct kw_cached_right {
    int value;
    uint64_t until_ms; /* the owner may move it, when Redis contradicts the value */
    uint64_t asked_ms; /* when the question behind the value was sent */
    unsigned version;  /* for an owner that counts changes to the ACL */
    bool asking;
    struct kw_parked parked; /* park a client here while `asking` */
};

/* Zeroed at first; NULL if memory has run out. It lasts as long as the client's pool. */
struct kw_cached_right *kw_cached_right(const struct kw_client *client, enum kw_cached_right_id id);

static inline bool kw_cached_right_holds(const struct kw_cached_right *right,
                                         const struct kw_client *client)
{
    return right && kw_now_ms(client->worker) < right->until_ms;
}

/* A query on the client's pool that renews a cached right. */
struct kw_right_query {
    struct kw_query query;
    struct kw_cached_right *right;
    uint64_t asked_ms;
    unsigned version;
};

/* NULL if the right is being asked about already, or memory has run out. Otherwise send the query,
 * and have its `done` call kw_cached_right_store. */
struct kw_right_query *kw_cached_right_renew(struct kw_cached_right *right,
                                             const struct kw_client *client, struct kw_str key);

/* Releases the parked clients. */
void kw_cached_right_store(struct kw_query *query, int value, uint64_t lifetime_ms);

/* The driver's: the request is over. */
void kw_request_drop_permission(struct kw_request *request);

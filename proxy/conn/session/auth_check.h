/* Asks Redis whether a login is good right now, on one link a worker that carries nothing else.
 * Identical questions that are waiting together are asked once. */
#pragma once

#include "proxy/conn/clients/client.h"

struct kw_auth_waiter {
    struct kw_waiter *waiter;
    struct kw_auth_waiter *next;
};

/* The waiter gets +OK or Redis's error. A login without a password asks whether one is needed;
 * `bare` sends AUTH without the user, as Redis answers that differently. */
void kw_auth_check_ask(struct kw_login *login, bool bare, struct kw_auth_waiter *asker);

/* Asks about the client's own login, and holds it until `done` has had the answer. If memory has
 * run out it closes the client instead. */
typedef void kw_auth_fn(struct kw_client *client, struct kw_str verdict);
void kw_auth_check_client(struct kw_client *client, kw_auth_fn *done);

/* Whether Redis wanted a password when last asked. */
bool kw_auth_check_wants_password(const struct kw_worker *worker);

KW_MUST_CHECK int kw_auth_check_start(struct kw_worker *worker);
void kw_auth_check_tick(struct kw_worker *worker);
void kw_auth_check_stop(struct kw_worker *worker);

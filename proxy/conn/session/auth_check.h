/* Asks Redis whether a login is good right now, on one link a worker that carries nothing else.
 * Identical questions that are waiting together are asked once. */
#pragma once

#include "proxy/conn/clients/client.h"

struct kw_ticket {
    struct kw_waiter *waiter;
    struct kw_ticket *next;
};

/* The waiter gets +OK or Redis's error. A login without a password asks whether one is needed;
 * `bare` sends AUTH without the user, as Redis answers that differently. */
void kw_auth_check_check(struct kw_login *login, bool bare, struct kw_ticket *ticket);

/* Whether Redis wanted a password when last asked. */
bool kw_auth_check_wants_password(const struct kw_worker *worker);

KW_MUST_CHECK int kw_auth_check_start(struct kw_worker *worker);
void kw_auth_check_tick(struct kw_worker *worker);
void kw_auth_check_stop(struct kw_worker *worker);

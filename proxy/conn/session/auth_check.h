/* Asks Redis whether a login is good right now, on one link a worker that carries nothing else.
 * Identical questions that are waiting together are asked once. */
#pragma once

#include "proxy/conn/clients/client.h"

typedef void kw_auth_fn(void *context, struct kw_str verdict);

/* Holds the client until `done` has had +OK or Redis's error. A login without a password asks
 * whether one is needed; `bare` sends AUTH without the user, as Redis answers that differently. If
 * memory has run out, as a NULL login means, the client is closed and `done` is called at once. */
void kw_auth_check_ask(struct kw_client *client, struct kw_login *login, bool bare,
                       kw_auth_fn *done, void *context);

/* Whether Redis wanted a password when last asked. */
bool kw_auth_check_wants_password(const struct kw_worker *worker);

void kw_auth_check_tick(struct kw_worker *worker);
void kw_auth_check_stop(struct kw_worker *worker);

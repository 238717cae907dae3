/* Clients that have not logged in. Shared links stay logged in when Redis starts to want a
 * password, so Redis is asked about each new client, even one that sends no AUTH. */
#pragma once

#include "proxy/conn/clients/client.h"

/* The pool of a new connection. NULL if memory has run out. */
struct kw_pool *kw_preauth_pool(struct kw_worker *worker);

/* Starts the check for a new or reset client, unless its AUTH is likely to make that needless. */
void kw_preauth_start(struct kw_client *client);

/* Holds the client until Redis has said whether it needs a password. */
void kw_preauth_check(struct kw_client *client);

/* Returns false if the command must be offered again. */
bool kw_preauth_run(struct kw_client *client, const struct kw_call *call);

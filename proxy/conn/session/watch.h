/* WATCH, which holds only on the link where it was sent. On a Cluster the transaction must follow
 * it there; if its slot has moved meanwhile, EXEC fails as it does when a watched key changes. */
#pragma once

#include "proxy/conn/clients/client.h"

/* The slot of what the client watches, or KW_NO_SLOT. */
int kw_watch_slot(const struct kw_client *client);

/* Whether its watches cannot all be honoured, so that EXEC must fail. */
bool kw_watch_is_void(const struct kw_client *client);

/* Addresses a transaction to the node where the client watches. */
void kw_watch_direct(const struct kw_client *client, struct kw_backend_request *outbound);

/* Call when Redis has dropped the watches. */
void kw_watch_ended(struct kw_client *client);

/* Drops them, for a transaction that Redis never hears of. */
void kw_watch_cancel(struct kw_client *client);

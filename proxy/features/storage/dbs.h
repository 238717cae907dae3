/* Commands on whole dbs, which empty or exchange their registries. */
#pragma once

#include "proxy/features/storage/stage.h"

/* Holds the client, and says no, until every proxy would know the listed keys of either db in the
 * other. */
bool kw_swapdb_ready(struct kw_request *request);

/* Sends FLUSHDB, FLUSHALL or SWAPDB, and ends every worker's leases before it answers. */
void kw_flush_send(struct kw_client *client, const struct kw_call *call, struct kw_waiter *to);

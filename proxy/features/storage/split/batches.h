/* Runs commands in their split forms, many to one call of a script.
 *
 * A client with nothing else under way joins a shared batch. Those go one at a time, in no client's
 * name, so the next gathers while one is out, and its clients send nothing else until it is back.
 * Any other client gets a batch of its own, which goes in order with the rest of its commands.
 * Unless it has lately mixed commands, it waits for that too, so the script need not go in full.
 *
 * With KW_RIGHTS_NO_SCRIPTS the script runs under the proxy's login, so Redis must have just let
 * the client's login run that very command.
 */
#pragma once

#include "proxy/features/storage/split/rights.h"

/* Whether the command would go in the same batch as the client's last. */
bool kw_batches_can_join(const struct kw_client *client, const struct kw_split_call *request);

/* Sends the client's own batch, if it has one. Returns false while it must wait for one. */
bool kw_batches_leave(struct kw_client *client);

void kw_batches_add(struct kw_client *client, const struct kw_split_call *request,
                    struct kw_waiter *to);

void kw_batches_free(struct kw_split *split);

/* Runs commands in their split variants, many to one call of a script.
 *
 * A client with nothing else under way joins a shared batch. Shared batches go one at a time, so
 * the next fills while one is out, and their clients send nothing else until they are back.
 * Any other client gets a batch of its own, which goes in order with the rest of its commands.
 * It waits for that one too, unless it has lately mixed in commands on other keys: only a batch
 * that is waited for can name the script by its SHA1, and be sent again after NOSCRIPT.
 *
 * With KW_SCRIPTS_DENIED the script runs under the proxy's login, so Redis must have just let
 * the client's login run that very command.
 */
#pragma once

#include "policy/layout/variants.h"
#include "proxy/features/storage/script_access.h"
#include "proxy/features/storage/split/order.h"
#include "proxy/features/storage/split/state.h"

/* A command that the script can run, and what its client's login may do. */
struct kw_split_call {
    const struct kw_call *call;
    const struct kw_variant *variant;
    enum kw_script_access access;
    /* On a Cluster, if the script cannot run just now the command is tried as it is, so that a key
     * that is not split does not wait for its slot to migrate. */
    bool falls_back;
    bool at_once; /* a whole read must not turn into a scan */
};

/* Whether the command would go in the same batch as the client's last. */
bool kw_batches_can_join(const struct kw_client *client, const struct kw_split_call *command);

/* Sends the client's own batch, if it has one. Returns false while it must wait for one. */
bool kw_batches_leave(struct kw_client *client);

void kw_batches_add(struct kw_client *client, const struct kw_split_call *command,
                    struct kw_waiter *to);

void kw_batches_free(struct kw_split *split);

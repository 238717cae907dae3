/* The split stage of the chain in proxy/conn/clients/stages.h.
 *
 *   a key outside the registry (lease.h) ----------------------------------> routing
 *   a command with a split form --+- a read, on a guess (rounds.h) ---wrong-+
 *                                 +- a script (batches.h) <-----------------+
 *                                 +- a login that may not run it (slow_path.h)
 *   any other command -------------- its keys are prepared (prepare.h) ----> routing
 *   SCAN, KEYS, RANDOMKEY ---------- hidden names are taken out (listing.h, random_key.h)
 */
#pragma once

#include "proxy/conn/clients/notice.h"
#include "proxy/features/storage/split/state.h"
#include "proxy/shared/registry.h"

/* Commands that the stage sees even in a db that has no split keys. */
extern const bool kw_split_watches[KW_CMD_COUNT];

static inline bool kw_split_is_quiet(const struct kw_worker *worker, uint32_t db)
{
    return db < KW_QUIET_DBS && kw_now_ms(worker) < worker->split->quiet_until_ms[db];
}

bool kw_split_gate(struct kw_client *client, const struct kw_call *call);
void kw_split_pass(struct kw_client *client, const struct kw_call *call, struct kw_waiter *to);

static inline bool kw_split_ready(struct kw_client *client, const struct kw_call *call)
{
    return KW_LIKELY(kw_split_is_quiet(client->worker, client->db) && !client->split.owed &&
                     call->command->id != KW_CMD_SWAPDB) ||
           kw_split_gate(client, call);
}

/* Whether the key may be split, so that its commands must go through kw_split_run. */
bool kw_split_covers(const struct kw_client *client, struct kw_str key);

/* The same, or it may hold a compressed value. */
bool kw_split_attends(const struct kw_client *client, struct kw_str key);

/* Whether kw_split_run would hand this read of one key to routing as it is. */
static inline bool kw_split_passes(const struct kw_client *client, const struct kw_call *call)
{
    return !client->split.owed && !kw_split_watches[call->command->id] &&
           !kw_split_attends(client, call->argv[call->command->first_key]);
}

void kw_split_notice(struct kw_notice *notice);

/* Has a key looked at in the background, and split or regrown if its rule asks for that. Cheap to
 * repeat. */
void kw_split_consider(struct kw_pool *pool, struct kw_str key);

/* MULTI to EXEC. The commands are collected, and if EXEC is already behind them they go as one
 * backend request on the shared link. A client that waits for each QUEUED gets Redis's own, on a
 * dedicated link; on a Cluster, where the node is not known yet, it gets the proxy's. */
#pragma once

#include "proxy/conn/clients/client.h"

/* Whether calls that reach routing now belong to the transaction. */
static inline bool kw_transaction_is_queuing(const struct kw_client *client)
{
    return client->queuing;
}

/* Brackets one command of the client's. Returns the waiter for its element of EXEC's reply, or NULL
 * for a command that acts at once. Leave only if it is queuing. */
struct kw_waiter *kw_transaction_enter(struct kw_client *client, const struct kw_call *call);
void kw_transaction_leave(struct kw_client *client);

/* Returns false if it has given the waiter an error instead. */
bool kw_transaction_add(struct kw_client *client, const struct kw_call *call,
                        const struct kw_backend_request *outbound, struct kw_waiter *waiter);

/* Consecutive commands can share one part. Add it with no bytes, and name a task that supplies them
 * through kw_transaction_finish; it is run before they are needed. Until then, the command in hand
 * may join the part. That returns false if another has come between. */
void kw_transaction_leave_open(struct kw_client *client, struct kw_task *finish);
KW_MUST_CHECK bool kw_transaction_join(struct kw_client *client, const struct kw_call *call);
void kw_transaction_finish(struct kw_client *client, const struct kw_buf *bytes, uint32_t flags);

/* Gets the replies that the client may be waiting for before it sends more. */
void kw_transaction_flush(struct kw_client *client);

/* Ends an open transaction without running it. Drop the client's dedicated links next. */
void kw_transaction_abandon(struct kw_client *client);

/* Whether more queued commands read than a shared link allows. EXEC then waits for every QUEUED, so
 * that its reply can be passed on as it arrives, on a link that can be paused. */
bool kw_transaction_reads_much(const struct kw_client *client);

/* The queued commands as RESP, end to end. */
struct kw_str kw_transaction_queued(const struct kw_client *client);

/* MULTI to EXEC as they went to Redis, if this is a transaction's waiter; otherwise empty. */
struct kw_str kw_transaction_sent(const struct kw_waiter *waiter);

/* Makes a Cluster look like one server, for the commands that concern more than one node. */
#pragma once

#include "proxy/conn/cluster/gather.h"

/* Returns false for a call that one node can answer. */
bool kw_fanout_run(struct kw_client *client, const struct kw_call *call, struct kw_waiter *to);

/* Sends a call to every primary with these KW_SEND_ flags. */
void kw_fanout_to_primaries(struct kw_client *client, const struct kw_call *call, uint32_t flags,
                            kw_merge_fn *merge, struct kw_waiter *to);

/* Goes through one primary after another. */
void kw_fanout_scan(struct kw_client *client, const struct kw_call *call, struct kw_waiter *to);

/* The text of the first primary that answers, as a single server's, with totals over all that do.
 */
void kw_fanout_info(struct kw_client *client, const struct kw_call *call, struct kw_waiter *to);

bool kw_fanout_has_map(const struct kw_worker *worker);

#define KW_REPLY_NO_MAP KW_STR("-CLUSTERDOWN keyweir could not read the slot map\r\n")

#define KW_REPLY_NO_CLUSTER KW_STR("-ERR This instance has cluster support disabled\r\n")
#define KW_REPLY_SPANS_NODES \
    KW_STR("-CROSSSLOT This command spans the whole Cluster, so it cannot be in a " \
           "transaction\r\n")

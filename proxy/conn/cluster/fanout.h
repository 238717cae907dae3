/* Makes a Cluster look like one server, for the commands that concern more than one node. */
#pragma once

#include "proxy/conn/cluster/merger.h"

/* Returns false for a call that one node can answer. */
bool kw_fanout_run(struct kw_client *client, const struct kw_call *call, struct kw_waiter *to);

/* Sends a call with these KW_SEND_ flags to every primary, and to replicas if it is a setting. */
void kw_fanout_to_all(struct kw_client *client, const struct kw_call *call, uint32_t flags,
                      struct kw_waiter *to);

/* Sends it to the chosen nodes. Returns what kw_merger_new does, for kw_merger_sent. */
typedef bool kw_node_filter(const struct kw_node *node);
struct kw_merger *kw_fanout_send(struct kw_client *client, const struct kw_call *call,
                                 uint32_t flags, kw_node_filter *chosen, kw_merge_fn *merge,
                                 struct kw_waiter *to);

/* Goes through one primary after another. */
void kw_fanout_scan(struct kw_client *client, const struct kw_call *call, struct kw_waiter *to);

/* INFO as from a single server: the text of the first primary, with totals over all. */
void kw_fanout_info(struct kw_client *client, const struct kw_call *call, struct kw_waiter *to);

bool kw_fanout_has_map(const struct kw_worker *worker);

#define KW_REPLY_NO_MAP KW_STR("-CLUSTERDOWN keyweir could not read the slot map\r\n")

#define KW_REPLY_NO_CLUSTER KW_STR("-ERR This instance has cluster support disabled\r\n")
#define KW_REPLY_SPANS_NODES \
    KW_STR("-CROSSSLOT This command spans the whole Cluster, so it cannot be in a " \
           "transaction\r\n")

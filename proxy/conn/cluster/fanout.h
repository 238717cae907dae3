/* Makes a Cluster look like one server, for the commands that concern more than one node. */
#pragma once

#include "proxy/conn/clients/client.h"

/* One command sent as several, and their replies made into one. */
struct kw_merger;

/* Called when every part has a reply and none is an error. */
typedef void kw_merge_fn(struct kw_merger *merger, struct kw_buf *out);

struct kw_merger_part {
    struct kw_waiter waiter;
    struct kw_merger *merger;
    size_t start, len;   /* of its reply, in the merger's `replies` */
    struct kw_str reply; /* for the merge */
};

struct kw_merger {
    struct kw_client *client;
    struct kw_waiter *to;
    kw_merge_fn *merge;
    struct kw_buf replies;
    uint32_t count, pending;
    uint32_t *extra; /* zeroed numbers for the merge */
    uint32_t extra_count;
    bool skips_losses; /* parts that got no reply are left out, unless all did */
    struct kw_merger_part parts[];
};

/* Returns NULL after answering `to`. Send the parts, then call kw_merger_sent, which takes NULL. */
struct kw_merger *kw_merger_new(struct kw_client *client, struct kw_waiter *to, uint32_t count,
                                uint32_t extra_count, kw_merge_fn *merge);
void kw_merger_sent(struct kw_merger *merger);

kw_merge_fn kw_merge_first, kw_merge_sum, kw_merge_arrays, kw_merge_random;

/* Of arrays of equal length, position by position. */
kw_merge_fn kw_merge_all_true, kw_merge_sum_each;

/* Element i of the result is the next one of part extra[i]. */
kw_merge_fn kw_merge_in_key_order;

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

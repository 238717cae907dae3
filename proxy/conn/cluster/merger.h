/* One command sent as several, and their replies made into one. */
#pragma once

#include "proxy/conn/clients/client.h"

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

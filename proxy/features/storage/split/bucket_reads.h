/* The quick way to read a split key: each read goes straight to its bucket, and one check of the
 * marker follows all such reads of the key in the link's batch. */
#pragma once

#include "proxy/features/storage/split/batches.h"
#include "proxy/features/storage/split/layouts.h"

void kw_bucket_read_add(struct kw_client *client, const struct kw_call *call,
                        struct kw_known *known, struct kw_waiter *to);

void kw_bucket_reads_free(struct kw_split *split);

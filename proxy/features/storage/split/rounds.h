/* The quick way to read a split key: each read goes straight to its bucket, and one check of the
 * marker follows all such reads of the key in the link's batch. */
#pragma once

#include "proxy/features/storage/split/layouts.h"
#include "proxy/features/storage/split/rights.h"

void kw_round_add(struct kw_client *client, const struct kw_split_call *request,
                  struct kw_known *known, struct kw_waiter *to);

void kw_rounds_free(struct kw_split *split);

/* Reads sent on a guess at their key's layout, and asked again in the script if that was wrong. */
#pragma once

#include "proxy/split/layouts.h"
#include "proxy/split/rights.h"

/* Sends the read to its bucket. One check of the marker follows all such reads of the key in the
 * link's batch. */
void kw_guess_bucket(struct kw_client *client, const struct kw_request *request,
                     struct kw_known *known, struct kw_waiter *to);

/* Sends the read as it is. */
void kw_guess_plain(struct kw_client *client, const struct kw_request *request,
                    struct kw_waiter *to);

void kw_guesses_free(struct kw_split *split);

/* Puts a rule's patterns in the registry when keys come for them, and finds markers that the
 * registry does not list. */
#pragma once

#include "proxy/split/lease.h"

/* Parks the client, and says no, while the command could create a key that its rule wants split but
 * that not every proxy would know of yet. */
bool kw_claim_ready(struct kw_client *client, const struct kw_call *call);

/* The bucket count that the key gets if the client creates it now; 0 for a plain key. */
uint32_t kw_claim_buckets(struct kw_client *client, struct kw_str key);

/* Puts back the entries that went while keys were being split under them. */
void kw_claims_restore(struct kw_lease *lease);

/* Writes the call that lists an entry: `field` as it is stored. */
void kw_claim_write(struct kw_split *split, struct kw_buf *out, struct kw_str field, bool is_new);

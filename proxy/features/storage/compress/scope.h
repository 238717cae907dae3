/* The keys that may hold compressed values: those under a compress rule, those under a pattern in
 * the registry, and those that an envelope was lately met under. Commands that cannot see through
 * an envelope are guarded on these. Reads need none of this: see inflate.c. */
#pragma once

#include "proxy/features/storage/stage.h"

extern const struct kw_stored_form kw_compressed_values;

/* Members of that row. */
bool kw_compress_in_use(const struct kw_lease *lease);
bool kw_may_be_compressed(const struct kw_client *client, struct kw_str key);
bool kw_would_compress(const struct kw_client *client, const struct kw_call *call);
void kw_compress_warn(const struct kw_lease *lease, struct kw_str reason);
struct kw_str kw_compress_sort_refusal(const struct kw_client *client, struct kw_str pattern);

/* The pattern through which the key got its compress rule. */
struct kw_str kw_scope_pattern(const struct kw_client *client, struct kw_str key);

/* There is an envelope under the key. */
void kw_scope_add(struct kw_client *client, struct kw_str key);

/* on-refusal = evict for a client's command; policy/limits/eviction.h says what Redis gets.
 *
 * A write's options come after its value, so it cannot be answered from its start, as an error can.
 * A value that is still arriving is therefore replaced in the client's input by a short stub that
 * holds its size, and the command is judged once the rest of it is there. */
#pragma once

#include "proxy/features/limits/state.h"

/* Puts stubs in place of such values, in a command that is still arriving. */
void kw_evict_drop_values(struct kw_partial *partial);

/* The position of the call's first value to evict, or 0. */
uint32_t kw_first_evicted(const struct kw_client *client, const struct kw_call *call);

/* Returns false after holding the client, to ask Redis about its login's rights. */
bool kw_evict_ready(struct kw_request *request);

/* Sends what stands for such a call, or refuses it if it cannot be evicted. The later stages must
 * be ready. */
enum kw_verdict kw_evict_run(struct kw_request *request);

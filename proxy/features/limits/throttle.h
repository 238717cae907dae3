/* The `rate` limit. */
#pragma once

#include "proxy/features/limits/state.h"

/* Takes a token for each key, or none if the call is refused. The verdict is added to *breach. */
void kw_throttle(struct kw_client *client, const struct kw_call *call, struct kw_breach *breach);

/* Takes no token, and sets *breach only to a refusal. */
bool kw_throttle_would_refuse(struct kw_client *client, const struct kw_call *call,
                              struct kw_breach *breach);

/* The limits that depend on more than the call. Each check of what Redis holds returns true once
 * the pending check is decided, and otherwise has held the client or waits for it to fall idle. */
#pragma once

#include "proxy/features/limits/pending_check.h"

/* max-elements, max-bytes, and max-value for a string that grows. */
bool kw_growth_needs_check(struct kw_client *client, const struct kw_call *call);
bool kw_check_growth(struct kw_pending_check *pending, const struct kw_call *call);

/* Hands the request's reservation to an observer, which settles it when the reply comes. False if
 * memory has run out. */
KW_MUST_CHECK bool kw_growth_settle_on_reply(struct kw_request *request);

/* max-read. */
bool kw_read_needs_check(struct kw_client *client, const struct kw_call *call);
bool kw_check_read(struct kw_pending_check *pending, const struct kw_call *call);

/* rate. Takes a token for each key, or none if the call is refused, and adds to *breach. */
void kw_throttle(struct kw_client *client, const struct kw_call *call, struct kw_breach *breach);

/* Takes no token, and sets *breach only to a refusal. */
bool kw_throttle_would_refuse(struct kw_client *client, const struct kw_call *call,
                              struct kw_breach *breach);

/* The rule with the lowest max-read among a call's keys, an enforced one first, and where that key
 * is. NULL for a call with no key. */
const struct kw_rule *kw_read_rule(const struct kw_client *client, const struct kw_call *call,
                                   uint32_t *key_at);

/* Whether a client's DEL may be sent as UNLINK: its login must have the right to both. */
#pragma once

#include "proxy/features/limits/state.h"

/* Returns false after parking the client until that is known. */
bool kw_unlink_ready(struct kw_client *client, const struct kw_call *call);
bool kw_unlink_allowed(const struct kw_client *client, const struct kw_call *call);

/* Has every login's rights looked up again. */
void kw_unlink_rights_changed(struct kw_worker *worker);

/* Returns a waiter that answers `to`, after a plain DEL if the right to UNLINK has just gone. */
struct kw_waiter *kw_unlink_with_fallback(struct kw_client *client, const struct kw_call *call,
                                          struct kw_waiter *to);

/* Forgets the logins that delete no longer. */
void kw_unlink_sweep(struct kw_limits *limits, uint64_t now_ms);

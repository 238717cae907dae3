/* Sends a client's DEL as UNLINK, where its login has the right to both. */
#pragma once

#include "proxy/features/limits/state.h"

/* Returns false after parking the client until that is known. */
bool kw_unlink_ready(struct kw_client *client, const struct kw_call *call);

/* Rewrites the request if it may be. */
void kw_unlink_run(struct kw_request *request);

/* Has every login's rights looked up again. */
static inline void kw_unlink_rights_changed(struct kw_worker *worker)
{
    worker->limits->shared->acl_changes++;
}

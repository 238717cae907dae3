/* Two questions that can overturn a refusal. Each returns true once it has its answer, and
 * otherwise has held the client or waits for it to fall idle. */
#pragma once

#include "proxy/features/limits/pending_check.h"

/* A field or member past max-item that exists already is not stored again. Sets `names_exist`. */
bool kw_recheck_names(struct kw_pending_check *pending, const struct kw_call *call);

/* A client that may not run the command gets Redis's NOPERM, and not the size of the key. */
bool kw_recheck_rights(struct kw_pending_check *pending, const struct kw_call *call);

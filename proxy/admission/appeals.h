/* Two questions that can overturn a refusal. Each returns true once it has its answer, and
 * otherwise has held the client or waits for it to fall idle. */
#pragma once

#include "proxy/admission/inquiry.h"

/* A field or member past max-item that exists already is not stored again. Sets `names_exist`. */
bool kw_appeal_to_names(struct kw_inquiry *inquiry, const struct kw_call *call);

/* A client that may not run the command gets Redis's NOPERM, and not the size of the key. */
bool kw_appeal_to_rights(struct kw_inquiry *inquiry, const struct kw_call *call);

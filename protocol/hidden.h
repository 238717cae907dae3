/* Takes the names of the proxy's own keys out of replies. */
#pragma once

#include "protocol/buf.h"
#include "protocol/reply.h"

/* Writes an array of the names that are not hidden, and returns how many. */
size_t kw_write_visible(struct kw_buf *out, struct kw_value names);

/* Takes hidden names out of a tracking invalidation, whether a push or a message, using `scratch`.
 * Any other frame is returned as it is; one with no name left comes back empty. */
struct kw_str kw_invalidation_visible(struct kw_str frame, struct kw_buf *scratch);

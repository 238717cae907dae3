/* Overrides as an operator types them. */
#pragma once

#include "conf/config.h"

/* Reads OPTION=VALUE into all of *override but its pattern and expiry. Returns false after adding
 * the reason to `why`. */
KW_MUST_CHECK bool kw_override_parse(struct kw_arena *arena, struct kw_str text,
                                     struct kw_override *override, struct kw_buf *why);

/* How long one may last, in milliseconds. */
KW_MUST_CHECK bool kw_override_parse_span(struct kw_str text, uint64_t *span, struct kw_buf *why);

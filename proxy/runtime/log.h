/* One line an event, on standard error. Safe on any thread. */
#pragma once

#include "conf/config.h"

/* Takes over `log-level` and `log-format`. */
void kw_log_configure(const struct kw_proxy_config *config);

/* Control characters become spaces, and whatever else is not printable UTF-8 becomes \xHH. Put a
 * key or a client's name through kw_buf_add_escaped. In JSON, each word of the form name=value is
 * also a field. */
KW_PRINTF(2) void kw_log(enum kw_log_level level, const char *format, ...);

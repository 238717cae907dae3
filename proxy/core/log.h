/* One line an event, on standard error. Safe on any thread. */
#pragma once

#include "conf/config.h"

void kw_log_set_level(enum kw_log_level level);

/* Control characters become spaces. Put a key or a client's name through kw_buf_add_escaped. */
KW_PRINTF(2) void kw_log(enum kw_log_level level, const char *format, ...);

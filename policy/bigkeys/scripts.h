/* The scripts in lua/, each of which gives its arguments and reply. */
#pragma once

#include "policy/layout/scripts.h"

extern const struct kw_script kw_script_cover, kw_script_close, kw_script_guard,
    kw_script_guard_read, kw_script_expand;
extern const struct kw_script kw_script_describe, kw_script_delete, kw_script_trim, kw_script_swap,
    kw_script_schedule, kw_script_scan_filter, kw_script_replaced;

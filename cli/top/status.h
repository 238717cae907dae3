/* A proxy's state, as `top` learns it. */
#pragma once

#include "proxy/app/http/status_json.h"

/* The object that status_json.h describes. */
json_t *kw_status_parse(struct kw_str info);

/* JSON values made from what is not JSON text as it stands. NULL if memory has run out. */
#pragma once

#include "protocol/str.h"

#include <jansson.h>

/* Bytes that are not printable UTF-8 become the text \xHH. */
json_t *kw_json_bytes(struct kw_str bytes);

/* As 2027-01-31T12:00:00Z. */
json_t *kw_json_time(int64_t unix_ms);

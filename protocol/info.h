/* Reads the text of INFO and CLIENT INFO. */
#pragma once

#include "protocol/str.h"

/* The value after `name` and `sign` in a list of such pairs; its ptr is NULL if there is none. */
struct kw_str kw_info_find(struct kw_str list, char separator, const char *name, char sign);

/* The value of a `name:value` line of INFO. */
struct kw_str kw_info_value(struct kw_str info, const char *name);

/* The same as a number, or 0. */
int64_t kw_info_number(struct kw_str info, const char *name);

/* A number in a `name:part=1,other=2` line, or 0. */
int64_t kw_info_part(struct kw_str info, const char *name, const char *part);

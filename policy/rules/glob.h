/* Redis's glob patterns: * ? [a-z] [^a] and \ to escape. */
#pragma once

#include "protocol/str.h"

/* Answers as KEYS does, in time at most proportional to pattern.len * text.len. */
bool kw_glob_match(struct kw_str pattern, struct kw_str text);

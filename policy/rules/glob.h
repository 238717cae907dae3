/* Redis's glob patterns: * ? [a-z] [^a] and \ to escape. */
#pragma once

#include "protocol/buf.h"

/* Answers as KEYS does, in time at most proportional to pattern.len * text.len. */
bool kw_glob_match(struct kw_str pattern, struct kw_str text);

/* True only if `wide` matches all that `narrow` does. It may miss unusual cases. */
bool kw_glob_covers(struct kw_str wide, struct kw_str narrow);

/* Takes one token off the front of a pattern that is not empty. Returns the one byte that it
 * stands for, or -1 for a wildcard or class. */
int kw_glob_take(struct kw_str *pattern);

/* Adds a text that the pattern matches, if any does, with unusual bytes for its wildcards. */
void kw_glob_sample(struct kw_str pattern, struct kw_buf *text);

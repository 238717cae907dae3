/* A policy under which the traffic that was seen would pass, with room to grow. */
#pragma once

#include "policy/traffic/table.h"

/* Writes a policy file for what `traffic` needs beyond the built-in limits. Reorders the rows. */
void kw_suggest_policy(struct kw_traffic *traffic, struct kw_buf *out);

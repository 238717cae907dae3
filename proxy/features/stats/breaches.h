/* What the limits find, put down to key patterns and to rules. */
#pragma once

#include "policy/limits/growth.h"
#include "proxy/pipeline/report.h"

/* `count` commands passed a limit. */
void kw_watch_breach(struct kw_worker *worker, struct kw_str key, const struct kw_breach *breach,
                     uint64_t count);

/* A key was measured. */
void kw_watch_size(struct kw_worker *worker, struct kw_str key, enum kw_key_type type,
                   struct kw_size size);

/* Lists the rules, with how often their limits were passed. */
void kw_breaches_write_rules(struct kw_report *report, const struct kw_policy *policy);

void kw_breaches_stop(void);

/* What the limits find, put down to key patterns and to rules. */
#pragma once

#include "proxy/pipeline/event.h"
#include "proxy/pipeline/report.h"

void kw_breaches_on_event(const struct kw_event *event);

/* Lists the rules, with how often their limits were passed. */
void kw_breaches_write_rules(struct kw_report *report, const struct kw_policy *policy);

void kw_breaches_stop(void);

/* A configuration as it is in effect, in the form of a policy file. Secrets show as ***. */
#pragma once

#include "conf/config.h"

/* Each rule shows only where it differs from the defaults. */
void kw_config_print(const struct kw_config *config, struct kw_buf *out);

/* Shows the options of one rule that differ from `defaults`, or all if that is NULL. */
void kw_rule_print(const struct kw_rule *rule, const struct kw_rule *defaults, struct kw_buf *out);

/* Adds a line for each rule or pattern that earlier rules leave no key to. */
void kw_config_warn_of_shadows(const struct kw_config *config, struct kw_buf *out);

/* The same on every machine for files that mean the same. It leaves out overrides, secrets, paths
 * and the options that need a restart. */
uint64_t kw_config_hash(const struct kw_config *config);

/* How a job names keyweir's hidden keys that belong to a key, and share its slot. */
#pragma once

#include "policy/layout/scripts.h"
#include "proxy/jobs/job.h"

/* Starts the job's request with a script whose first two keys are the job's key and the stem that
 * the names of its hidden keys start with. */
struct kw_buf *kw_job_script(struct kw_job *job, const struct kw_script *script, size_t more_keys,
                             size_t arguments);

/* A new name under which to build the key's next value. Give it KW_TEMP_KEY_TTL milliseconds, so
 * that Redis deletes it if the proxy dies. */
void kw_temp_key_name(struct kw_buf *name, const struct kw_job *job, struct kw_str key);
#define KW_TEMP_KEY_TTL KW_STR("3600000")

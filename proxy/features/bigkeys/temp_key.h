/* Removes a key that a job was building under a hidden name, and will not finish. */
#pragma once

#include "proxy/features/bigkeys/jobs.h"

/* For a kind's `ended`. It waits for the job's last command, and for Redis if that is away. */
void kw_temp_key_delete(struct kw_job *builder, struct kw_str name);

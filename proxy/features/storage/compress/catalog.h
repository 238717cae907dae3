/* Earlier releases also listed each pattern in the name of an empty function library. Nothing reads
 * or makes those any more. */
#pragma once

#include "proxy/jobs/job.h"

/* Spawns a job that deletes them. */
void kw_catalog_remove(struct kw_job *parent);

/* Earlier releases also listed each pattern in the name of an empty function library. Nothing reads
 * or makes those any more. */
#pragma once

#include "proxy/jobs/job.h"

/* The last part of merge --all: deletes them. NULL if memory has run out. */
struct kw_job *kw_catalog_removal_new(struct kw_worker *control);

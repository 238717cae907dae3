/* The KEYWEIR commands that start jobs on stored forms. */
#pragma once

#include "proxy/pipeline/admin.h"

extern const struct kw_admin_command kw_storage_commands[];

/* A worker's copy of each db's registry, the hash in Redis that lists the keys which may be stored
 * in another form. */
#pragma once

#include "proxy/conn/clients/client.h"

/* Whether the registry lists the key under its own name, as it does a split one. */
bool kw_key_is_listed(struct kw_worker *worker, uint32_t db, struct kw_str key);

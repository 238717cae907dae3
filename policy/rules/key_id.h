/* Names a key of a db in the tables that keep no names. Clients cannot choose keys that collide. */
#pragma once

#include "protocol/hash.h"

static inline uint64_t kw_key_id(uint32_t db, struct kw_str key)
{
    return kw_hash(key) + db * 0x9E3779B97F4A7C15ULL;
}
